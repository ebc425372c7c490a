"""Gets from a model what its loss gets in `evaluate`: one output, its mask, and the logits behind it."""

from collections.abc import Callable

import keras
from keras import ops
from scipy import sparse

from keras_seq._backend import cluster
from keras_seq._backend.internals import logits_behind
from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.types import Nest, Tensor

#: An output's name, or its position.
Output = str | int | None


def pick(model: keras.Model, nest: Nest, output: Output) -> Nest:
    """The part of a model's predictions, labels, weights or losses that belongs to `output`."""
    if not isinstance(nest, dict | list | tuple):
        return nest
    names = list(nest) if isinstance(nest, dict) else list(getattr(model, "output_names", None) or range(len(nest)))
    if output is None and len(nest) == 1:
        output = 0
    if isinstance(output, int) and 0 <= output < len(nest):
        in_model = getattr(model, "output_names", None) or []
        if not isinstance(nest, dict):
            return nest[output]
        return nest[in_model[output] if set(in_model) == set(nest) else sorted(nest)[output]]
    if output not in names:
        raise ValueError(
            f"AUC scores one output, and the model has {names}. Choose it with `output`. Received: output={output!r}."
            + checks.suggestion(output, names)
        )
    return nest[output if isinstance(nest, dict) else names.index(output)]


class _WithMask(keras.Layer):
    """Keras hands a mask to layers, and to nothing else."""

    def __init__(self) -> None:
        super().__init__(name="with_mask", autocast=False)
        self.supports_masking = self.built = True

    def call(self, outputs: Tensor, mask: Tensor = None) -> dict[str, Tensor]:
        return {"outputs": outputs} if mask is None else {"outputs": outputs, "mask": ops.cast(mask, "float32")}

    def compute_mask(self, outputs: Tensor, previous_mask: Tensor) -> None:
        return None


class _Probe(keras.Model):
    def __init__(self, model: keras.Model, output: Output) -> None:
        super().__init__(name="probe", autocast=False)
        self.inner, self.chosen, self.with_mask = model, output, _WithMask()
        self.run_eagerly, self.jit_compile, self.built = model.run_eagerly, model.jit_compile, True

    def call(self, x: Nest) -> dict[str, Tensor]:
        outputs = pick(self.inner, self.inner(x, training=False), self.chosen)
        logits = logits_behind(outputs)
        return self.with_mask(outputs) | ({} if logits is None else {"logits": logits})


def predictor(model: keras.Model, output: Output, batch_size: int) -> Callable[[Nest], dict[str, Tensor]]:
    """A function from inputs to a dict of the `outputs` and, where there are any, their `mask` and `logits`."""
    if type(model).predict_step is not keras.Model.predict_step:
        return lambda x: {"outputs": pick(model, model.predict_on_batch(x), output)}
    if type(model).call is keras.Model.call:
        raise ValueError("AUC needs predictions. Give the model a `call` or a `predict_step`, or leave out AUC.")
    probe = _Probe(model, output)
    if cluster.replicas(model) > 1:  # `predict_on_batch` would give every replica the whole batch.
        return tf.function(lambda x: probe(x), reduce_retracing=True, autograph=False)

    def predict(x: Nest) -> dict[str, Tensor]:
        if any(map(sparse.issparse, keras.tree.flatten(x))):  # Only `predict` converts these.
            return probe.predict(x, batch_size, verbose=0)
        return probe.predict_on_batch(x)

    return predict
