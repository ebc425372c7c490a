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
from keras_seq._core.types import Config, Endpoint, Nest, PathLike
from keras_seq.layers._kernels import onnx_lstm
from keras_seq.models._base import export, metadata

FORMATS = ("onnx", "litert")
_DEFAULT_OPSET = 17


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
    """Writes one of our models, or a functional one, to an ONNX or LiteRT file.

    Args:
        model: The model to convert.
        path, format, verbose, input_signature: As in a model's `export`.
        endpoint: `"serve"`, or `"step"` for the streaming step of a model of recordings.
        notes: Text for the file's metadata, under the key `keras_seq`.
        **options: `opset_version` for ONNX, and attributes of the converter for LiteRT.
    """
    path = local_path("filepath", path)
    _check_convertible(model, options)
    if format == "onnx":
        checks.extra("tf2onnx", "onnx", "An export to ONNX")

    conversion = functools.partial(_to_bytes, model, format, input_signature, endpoint, options)
    if is_backend():
        content = conversion()
    else:
        # A process has one backend, and the others' converters give wrong answers for loops.
        with loky.ProcessPoolExecutor(1, env={"KERAS_BACKEND": "tensorflow"}) as executor:
            content = executor.submit(conversion).result()

    if notes is not None:
        add_notes = metadata.in_onnx if format == "onnx" else metadata.in_litert
        content = add_notes(content, notes)
    with written_aside(path) as partial:
        partial.write_bytes(content)
    if verbose is not False:
        print(f"Saved {path}, of {len(content):,} bytes.")


def _check_convertible(model: keras.Model, options: Config) -> None:
    if "preprocessing" in options:
        raise ValueError(
            "Only a SavedModel takes raw columns, since ONNX and LiteRT lack the ops for text. Leave out "
            "`preprocessing`, and give the exported model the rows from the encoder's `transform`."
        )
    other_dtypes = {layer.compute_dtype for layer in all_layers(model)} - {"float32"}
    if other_dtypes:
        raise ValueError(
            f"The model computes in {other_dtypes.pop()}, and ONNX and LiteRT would round otherwise. Build it again "
            "under the policy float32, give that `set_weights(model.get_weights())`, and export it."
        )


def _to_bytes(model: keras.Model, format: str, input_signature: Nest, endpoint_name: str, options: Config) -> bytes:
    """The content of the file. This needs the TensorFlow backend."""
    endpoints = _endpoints_of(model, input_signature)
    if endpoint_name not in endpoints:
        raise ValueError(
            f"`endpoint` must be one of {list(endpoints)}. Only a model of recordings has a step, as the others "
            f"need the whole input. Received: endpoint={endpoint_name!r}"
        )
    function, specs = endpoints[endpoint_name]

    shapes = [list(spec.shape) for spec in specs]
    if input_signature and endpoint_name == "step":
        shapes = _step_shapes(frames_shape=list(input_signature[0].shape), state_shape=shapes[1])
    if format == "onnx" and not input_signature:
        shapes = [_with_any_length(shape) for shape in shapes]
    tensor_specs = [tf.TensorSpec(shape, spec.dtype, spec.name) for shape, spec in zip(shapes, specs, strict=True)]

    if format == "onnx":
        return _to_onnx(function, tensor_specs, **options)
    return _to_litert(model, (function, tensor_specs), options)


def _endpoints_of(model: keras.Model, input_signature: Nest) -> dict[str, Endpoint]:
    """The functions that can be exported, by name. A functional model has only `serve`."""
    if hasattr(model, "_endpoints"):
        return model._endpoints(input_signature)

    def serve(*x: Nest) -> Nest:
        return model(keras.tree.pack_sequence_as(model.input, x))

    model_signature = [
        keras.InputSpec(shape=tensor.shape, dtype=tensor.dtype, name=tensor.name) for tensor in model.inputs
    ]
    return {"serve": (serve, input_signature or model_signature)}


def _step_shapes(frames_shape: list[int | None], state_shape: list[int | None]) -> list[list[int | None]]:
    """The shapes of a streaming step's two inputs. The state gets the batch size that the user chose for the frames."""
    batch_size = frames_shape[0]
    state_size = state_shape[1]
    return [frames_shape, [batch_size, state_size]]


def _with_any_length(shape: list[int | None]) -> list[int | None]:
    """Leaves the batch size and the length of a `(batch, time, features)` input open."""
    is_sequence = len(shape) == 3 and shape[2]
    if is_sequence:
        return [None, None, shape[2]]
    return shape


def _to_onnx(function: Callable[..., Nest], specs: list[Nest], opset_version: int | None = None) -> bytes:
    import tf2onnx

    def with_named_outputs(*inputs: Nest) -> Nest:
        outputs = function(*inputs)
        if not isinstance(outputs, dict):
            return {"output_0": outputs}
        # An output cannot have the name of an input.
        return {name.replace("state", "new_state"): value for name, value in outputs.items()}

    with onnx_lstm.wanted():
        onnx_model, _ = tf2onnx.convert.from_function(
            tf.function(with_named_outputs, autograph=False),
            specs,
            opset=opset_version or _DEFAULT_OPSET,
            custom_ops=onnx_lstm.STAND_IN,
        )
    onnx_lstm.put_in(onnx_model)
    return onnx_model.SerializeToString()


def _to_litert(model: keras.Model, endpoint: Endpoint, options: Config) -> bytes:
    """Converts by way of a temporary SavedModel."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        with _quantized_inputs_as_floats(model):
            export.write(model, folder, {"serving_default": endpoint}, verbose=False, helpers=[])
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        for name, value in options.items():
            if name == "target_spec" and isinstance(value, dict):
                _set_options(converter.target_spec, value)
            else:
                _set_options(converter, {name: value})
        return converter.convert()


def _set_options(target: object, options: Config) -> None:
    """Sets attributes of LiteRT's converter, which would silently accept a misspelled one."""
    known = [name for name in dir(target) if not name.startswith("__")]
    for name, value in options.items():
        checks.choice("an option of the converter", name, known)
        setattr(target, name, value)


@contextlib.contextmanager
def _quantized_inputs_as_floats(model: keras.Model) -> Iterator[None]:
    """A context in which quantised layers cast their int8 inputs to float32.

    LiteRT cannot multiply the plain int8 matrices of Keras's `quantize`. As floats, it can.
    """
    quantized_layers = [layer for layer in all_layers(model) if getattr(layer, "inputs_quantizer", None)]
    originals = [(layer, layer.inputs_quantizer) for layer in quantized_layers]

    def quantize_to_floats(quantizer: Callable[..., Nest], *args: object, **kwargs: object) -> Nest:
        codes, scale = quantizer(*args, **kwargs)
        return tf.cast(codes, "float32"), scale

    try:
        for layer, quantizer in originals:
            layer.inputs_quantizer = functools.partial(quantize_to_floats, quantizer)
        yield
    finally:
        for layer, quantizer in originals:
            layer.inputs_quantizer = quantizer
