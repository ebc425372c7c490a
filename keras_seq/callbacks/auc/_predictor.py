"""Gets from a model what its loss gets in `evaluate`: one output, its mask, and the logits behind it."""

from collections.abc import Callable

import keras
from keras import ops
from scipy import sparse

from keras_seq._backend import cluster
from keras_seq._backend.internals import logits_behind
from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Nest, Tensor
from keras_seq.callbacks.auc._outputs import OutputChoice, select_output

#: A function from a batch of inputs to a dict of the `outputs` and, where there are any, their `mask` and `logits`.
Predictor = Callable[[Nest], dict[str, Tensor]]


def make_predictor(model: keras.Model, output: OutputChoice, batch_size: int) -> Predictor:
    """Returns a `Predictor` for one output. A model with its own `predict_step` shows neither mask nor logits."""
    has_own_predict_step = type(model).predict_step is not keras.Model.predict_step
    if has_own_predict_step:
        return lambda x: {"outputs": select_output(model, model.predict_on_batch(x), output)}
    has_call = type(model).call is not keras.Model.call
    if not has_call:
        raise ValueError("AUC needs predictions. Give the model a `call` or a `predict_step`, or leave out AUC.")
    probe = _OutputProbe(model, output)
    if cluster.replicas(model) > 1:  # `predict_on_batch` would give every replica the whole batch.
        return tf.function(lambda x: probe(x), reduce_retracing=True, autograph=False)

    def predict(x: Nest) -> dict[str, Tensor]:
        has_sparse_input = any(sparse.issparse(array) for array in keras.tree.flatten(x))
        if has_sparse_input:  # Only `predict` converts these.
            return probe.predict(x, batch_size, verbose=0)
        return probe.predict_on_batch(x)

    return predict


class _OutputProbe(keras.Model):
    """Wraps a model, and returns one of its outputs together with that output's mask and logits."""

    def __init__(self, model: keras.Model, output: OutputChoice) -> None:
        super().__init__(name="probe", autocast=False)
        self.inner = model
        self.output_choice = output
        self.mask_reader = _MaskReader()
        self.run_eagerly = model.run_eagerly
        self.jit_compile = model.jit_compile
        self.built = True

    def call(self, x: Nest) -> dict[str, Tensor]:
        all_outputs = self.inner(x, training=False)
        outputs = select_output(self.inner, all_outputs, self.output_choice)
        logits = logits_behind(outputs)
        results = self.mask_reader(outputs)
        if logits is None:
            return results
        return {**results, "logits": logits}


class _MaskReader(keras.Layer):
    """Returns its input and that input's mask. It is a layer because Keras hands a mask to nothing else."""

    def __init__(self) -> None:
        super().__init__(name="with_mask", autocast=False)
        self.supports_masking = True
        self.built = True

    def call(self, outputs: Tensor, mask: Tensor = None) -> dict[str, Tensor]:
        if mask is None:
            return {"outputs": outputs}
        return {"outputs": outputs, "mask": ops.cast(mask, "float32")}

    def compute_mask(self, outputs: Tensor, previous_mask: Tensor) -> None:
        return None
