"""Writes ONNX and LiteRT files, from a TensorFlow graph on every backend."""

import contextlib
import functools
import io
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import keras
from joblib.externals import loky

from keras_seq._backend.internals import all_layers
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core import checks
from keras_seq._core.files import local_path, written_aside
from keras_seq._core.types import Endpoint, Nest, PathLike
from keras_seq.layers._kernels import onnx_lstm
from keras_seq.models._base import export, metadata

FORMATS = ("onnx", "litert")
_OPSET = 17


def convert(
    model: keras.Model,
    path: PathLike,
    format: str,
    verbose: bool | None = None,
    input_signature: Nest = None,
    endpoint: str = "serve",
    notes: str | None = None,
    **options: Any,
) -> None:
    """Takes one of our models or a functional one, and the arguments of `export`.

    `notes` go into the file's metadata, under the key `keras_seq`.
    """
    path = local_path("filepath", path)
    _check(model, options)
    if format == "onnx":
        checks.extra("tf2onnx", "onnx", "An export to ONNX")
    arguments = model, format, input_signature, endpoint
    if is_backend():
        content = _converted(*arguments, **options)
    else:
        # A process has one backend, and the others' converters give wrong answers for loops.
        with loky.ProcessPoolExecutor(1, env={"KERAS_BACKEND": "tensorflow"}) as executor:
            content = executor.submit(_converted, *arguments, **options).result()
    if notes is not None:
        content = metadata.in_onnx(content, notes) if format == "onnx" else metadata.in_litert(content, notes)
    with written_aside(path) as partial:
        partial.write_bytes(content)
    if verbose is not False:
        print(f"Saved {path}, of {len(content):,} bytes.")


def _check(model: keras.Model, options: dict[str, object]) -> None:
    if "preprocessing" in options:
        raise ValueError(
            "Only a SavedModel takes raw columns, since ONNX and LiteRT lack the ops for text. Leave out "
            "`preprocessing`, and give the exported model the rows from the encoder's `transform`."
        )
    if other := {layer.compute_dtype for layer in all_layers(model)} - {"float32"}:
        raise ValueError(
            f"The model computes in {other.pop()}, and ONNX and LiteRT would round otherwise. Build it again under the "
            "policy float32, give that `set_weights(model.get_weights())`, and export it."
        )


def _converted(model: keras.Model, format: str, input_signature: Nest, name: str, **options: Any) -> bytes:
    if hasattr(model, "_endpoints"):
        endpoints = model._endpoints(input_signature)
    else:
        own = [keras.InputSpec(shape=each.shape, dtype=each.dtype, name=each.name) for each in model.inputs]
        endpoints = {"serve": (lambda *x: model(keras.tree.pack_sequence_as(model.input, x)), input_signature or own)}
    if name not in endpoints:
        raise ValueError(
            f"`endpoint` must be one of {list(endpoints)}. Only a model of recordings has a step, as the others "
            f"need the whole input. Received: endpoint={name!r}"
        )
    function, specs = endpoints[name]
    shapes = [list(spec.shape) for spec in specs]
    if input_signature and name == "step":
        shapes = [list(input_signature[0].shape), [input_signature[0].shape[0], shapes[1][1]]]
    if format == "onnx" and not input_signature:
        shapes = [[None, None, shape[2]] if len(shape) == 3 and shape[2] else shape for shape in shapes]
    specs = [tf.TensorSpec(shape, spec.dtype, spec.name) for shape, spec in zip(shapes, specs, strict=True)]
    return _onnx(function, specs, **options) if format == "onnx" else _litert(model, (function, specs), **options)


def _onnx(function: Callable[..., Nest], specs: list[Nest], opset_version: int | None = None) -> bytes:
    import tf2onnx

    def named(*inputs: Nest) -> Nest:
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, dict) else {"output_0": outputs}
        # An output cannot have the name of an input.
        return {name.replace("state", "new_state"): value for name, value in outputs.items()}

    with onnx_lstm.wanted():
        converted, _ = tf2onnx.convert.from_function(
            tf.function(named, autograph=False), specs, opset=opset_version or _OPSET, custom_ops=onnx_lstm.STAND_IN
        )
    onnx_lstm.put_in(converted)
    return converted.SerializeToString()


def _litert(model: keras.Model, endpoint: Endpoint, **options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        with _codes_as_floats(model):
            export.write(model, folder, {"serving_default": endpoint}, False, [])
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        for name, value in options.items():
            target, changes = (
                (converter.target_spec, value)
                if name == "target_spec" and isinstance(value, dict)
                else (converter, {name: value})
            )
            for key, each in changes.items():
                checks.choice("an option of the converter", key, [known for known in dir(target) if known[:2] != "__"])
                setattr(target, key, each)
        return converter.convert()


@contextlib.contextmanager
def _codes_as_floats(model: keras.Model) -> Iterator[None]:
    """LiteRT cannot multiply the plain int8 matrices of Keras's `quantize`. As floats, it can."""
    originals = [
        (layer, layer.inputs_quantizer) for layer in all_layers(model) if getattr(layer, "inputs_quantizer", None)
    ]

    def as_floats(quantizer: Callable[..., Nest], *args: object, **kwargs: object) -> Nest:
        codes, scale = quantizer(*args, **kwargs)
        return tf.cast(codes, "float32"), scale

    try:
        for layer, quantizer in originals:
            layer.inputs_quantizer = functools.partial(as_floats, quantizer)
        yield
    finally:
        for layer, quantizer in originals:
            layer.inputs_quantizer = quantizer
