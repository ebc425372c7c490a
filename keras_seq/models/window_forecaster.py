"""Forecasts of the next steps from a window of the latest ones."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import Config, Data, Shape, Tensor
from keras_seq.losses import QuantileLoss
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.model import Model
from keras_seq.models._histories import (
    Histories,
    constant,
    histories_of,
    in_order,
    median_index,
    signed_log,
    without_nan,
)

_RESIDUAL_BLOCKS = 2
# How many numbers the covariates of one step are reduced to.
_COVARIATE_SUMMARY_SIZE = 2
# How many numbers the main network hands to each future step, and the width of the small network that reads them.
_STEP_SUMMARY_SIZE = 4
_STEP_UNITS = 48
# The small network sees how far the forecast is from 0, up to this many times the window's scale.
_MAX_DISTANCE_FROM_ZERO = 8


@keras.saving.register_keras_serializable("keras_seq")
class WindowForecaster(Model):
    """Forecasts quantiles of the next `horizon` steps at once, from the last `lookback`. One model serves many series.

    Each window is centred and scaled by its own values, so series of any size need no preparation. A linear map and two
    residual blocks then give the forecast. Targets share the weights, and each is forecast from its own history.

    A window has the targets, then the covariates that are known only for the past, and then those that are known ahead,
    as `data.forecast_dataset` lays them. Of the last `horizon` steps, only those known ahead are read. NaN is a missing
    value. Standardise the covariates, since a missing one counts as 0.

    Args:
        lookback, horizon: The steps before the cut-off, and after it.
        targets, past, known: The number of channels of each kind.
        quantiles: Rising levels between 0 and 1. The forecasts never cross.
        units: The width of the network. With 0 the model is linear, and ignores covariates.
        dropout: Its rate, within the network.

    Shapes:
        `(batch, lookback + horizon, targets + past + known)` to `(batch, horizon, targets, quantiles)`.

    Example:

    >>> WindowForecaster(24, 6, quantiles=(0.1, 0.5, 0.9)).predict(np.ones((2, 30, 1)), verbose=0).shape
    (2, 6, 1, 3)

    Reference:
        Das et al., "Long-term forecasting with TiDE: time-series dense encoder", 2023.
    """

    lookback = Argument[int]()
    horizon = Argument[int]()
    targets = Argument[int]()
    past = Argument[int]()
    known = Argument[int]()
    quantiles = Argument[tuple[float, ...]]()
    units = Argument[int]()
    dropout = Argument[float]()

    def __init__(
        self,
        lookback: int,
        horizon: int,
        *,
        targets: int = 1,
        past: int = 0,
        known: int = 0,
        quantiles: Sequence[float] = (0.5,),
        units: int = 128,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        arguments: Config = {
            "lookback": checks.integer("lookback", lookback),
            "horizon": checks.integer("horizon", horizon),
            "targets": checks.integer("targets", targets),
            "past": checks.integer("past", past, 0),
            "known": checks.integer("known", known, 0),
            "quantiles": checks.quantiles("quantiles", quantiles),
            "units": checks.integer("units", units, 0),
            "dropout": checks.number("dropout", dropout, 0, 1),
        }
        super().__init__(arguments, **kwargs)
        num_outputs = self.horizon * len(self.quantiles)
        self._linear = self._new_dense("linear", self.lookback, num_outputs, initializer="zeros")
        if self.units:
            # With small last layers, the model starts out nearly linear.
            small = keras.initializers.VarianceScaling(0.01)
            self._add_main_network(num_outputs, small)
            if self.past or self.known:
                self._add_covariate_network(small)
            if self.known:
                self._add_step_network(small)
        self._finish()

    def _add_main_network(self, num_outputs: int, small: keras.Initializer) -> None:
        """Makes the layers of `_encode`, and the head."""
        units = self.units
        # A value and a flag for each step, the relative spread, and the target as a one-hot vector.
        num_inputs = 2 * self.lookback + 1 + self.targets
        self._entry = self._new_dense("entry", num_inputs, units)
        self._hidden = [self._new_dense(f"hidden{i}", units, units, activation="relu") for i in range(_RESIDUAL_BLOCKS)]
        self._mixing = [self._new_dense(f"mixing{i}", units, units) for i in range(_RESIDUAL_BLOCKS)]
        self._dropout = keras.layers.Dropout(self.dropout, name="dropout", dtype=self.dtype_policy)
        self._head = self._new_dense("outputs", units, num_outputs, initializer=small)

    def _add_covariate_network(self, small: keras.Initializer) -> None:
        """Makes the layers of `_covariate_context`."""
        num_covariates = self.past + self.known
        num_steps = self.lookback + self.horizon
        num_inputs = num_steps * _COVARIATE_SUMMARY_SIZE + num_covariates
        # Both are bounded, so that a long run of extreme covariates cannot carry the forecast away.
        self._summary = self._new_dense("covariate_summary", num_covariates, _COVARIATE_SUMMARY_SIZE, activation="tanh")
        self._context = self._new_dense("context", num_inputs, self.units, initializer=small, activation="tanh")

    def _add_step_network(self, small: keras.Initializer) -> None:
        """Makes the layers of `_step_effects`."""
        self._to_steps = self._new_dense("to_steps", self.units, self.horizon * _STEP_SUMMARY_SIZE, initializer=small)
        self._step_known = self._new_dense("step_known", self.known, _STEP_UNITS, activation="relu")
        self._step_known_mixing = self._new_dense("step_known_mixing", _STEP_UNITS, _STEP_UNITS)
        # Besides the summary, it reads the forecast and its distance from 0.
        self._step_own = self._new_dense("step_own", _STEP_SUMMARY_SIZE + 2, _STEP_UNITS)
        self._step_head = self._new_dense("step_outputs", _STEP_UNITS, len(self.quantiles), initializer=small)

    def _new_dense(
        self,
        name: str,
        num_inputs: int,
        units: int,
        *,
        initializer: keras.Initializer | str = "glorot_uniform",
        activation: str | None = None,
    ) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            units, activation, kernel_initializer=initializer, name=name, dtype=self.dtype_policy
        )
        layer.build((None, num_inputs))
        return layer

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str | None = None, **kwargs: Any
    ) -> None:
        """Defaults: `QuantileLoss` at the model's `quantiles`, and Adam at 0.002 with `global_clipnorm=1`."""
        if optimizer is None:
            optimizer = keras.optimizers.Adam(2e-3, global_clipnorm=1.0)
        if loss is None:
            loss = QuantileLoss(self.quantiles)
        super().compile(optimizer, loss, **kwargs)

    def call(self, windows: Tensor, training: bool = False) -> Tensor:
        histories = histories_of(windows, self.lookback, self.targets)
        outputs = self._split_steps(self._linear(histories.values))
        if self.units:
            covariates = self._covariates(windows)
            encoding = self._encode(histories, covariates, training)
            outputs = outputs + self._split_steps(self._head(encoding))
            if self.known:
                outputs = outputs + self._step_effects(histories, encoding, outputs, covariates)
        scaled_quantiles = in_order(ops.cast(outputs, "float32"), self.quantiles)
        return histories.restored(scaled_quantiles)

    def _split_steps(self, flat: Tensor) -> Tensor:
        """Reshapes `(batch, targets, horizon * n)` to `(batch, targets, horizon, n)`."""
        return ops.reshape(flat, (-1, self.targets, self.horizon, flat.shape[-1] // self.horizon))

    def _covariates(self, windows: Tensor) -> Tensor | None:
        """`(batch, lookback + horizon, covariates)`, with 0 for what is missing or not yet known. None without any."""
        if not self.past and not self.known:
            return None
        covariates = ops.cast(windows[:, :, self.targets :], "float32")
        is_available = np.ones((self.lookback + self.horizon, self.past + self.known), bool)
        is_available[self.lookback :, : self.past] = False
        covariates = ops.where(ops.convert_to_tensor(is_available), covariates, ops.zeros_like(covariates))
        return signed_log(without_nan(covariates))

    def _encode(self, histories: Histories, covariates: Tensor | None, training: bool) -> Tensor:
        """Runs the residual network, and returns a `(batch, targets, units)` encoding of the window."""
        relative_spread = histories.scale / (ops.abs(histories.centre) + histories.scale)
        one_hot_target = ops.zeros_like(relative_spread) + constant(np.eye(self.targets))
        is_missing = 1 - histories.is_known
        x = self._entry(ops.concatenate([histories.values, is_missing, relative_spread, one_hot_target], axis=-1))
        if covariates is not None:
            context = self._covariate_context(covariates, training)
            x = x + ops.expand_dims(context, 1)
        for hidden, mixing in zip(self._hidden, self._mixing, strict=True):
            x = x + mixing(self._dropout(hidden(x), training=training))
        return x

    def _covariate_context(self, covariates: Tensor, training: bool) -> Tensor:
        """A `(batch, units)` encoding of the covariates, from a summary of each step and from their latest values."""
        num_steps = self.lookback + self.horizon
        summaries = ops.reshape(self._summary(covariates), (-1, num_steps * _COVARIATE_SUMMARY_SIZE))
        latest = ops.cast(covariates[:, self.lookback - 1], summaries.dtype)
        features = ops.concatenate([summaries, latest], axis=-1)
        return self._context(self._dropout(features, training=training))

    def _step_effects(self, histories: Histories, encoding: Tensor, outputs: Tensor, covariates: Tensor) -> Tensor:
        """What each future step's known covariates add to its forecast, by a small network that all steps share.

        It sees the forecast so far and where 0 lies, so that it can learn a factor, such as 0 for a closed shop.
        """
        future_covariates = covariates[:, self.lookback :, self.past :]
        from_covariates = self._step_known_mixing(self._step_known(future_covariates))

        middle = median_index(self.quantiles)
        forecast = outputs[..., middle : middle + 1]
        level = ops.expand_dims(histories.centre / histories.scale, -1)
        above_zero = forecast + ops.cast(level, forecast.dtype)
        above_zero = ops.clip(above_zero, -_MAX_DISTANCE_FROM_ZERO, _MAX_DISTANCE_FROM_ZERO)
        summaries = self._split_steps(self._to_steps(encoding))
        from_history = self._step_own(ops.concatenate([summaries, forecast, above_zero], axis=-1))

        hidden = ops.relu(from_history + ops.expand_dims(from_covariates, 1))
        return self._step_head(hidden)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        expected = self._signature().shape
        _, num_steps, num_channels = expected
        is_window = (
            len(input_shape) == 3 and input_shape[1] in (None, num_steps) and input_shape[2] in (None, num_channels)
        )
        if not is_window:
            raise ValueError(
                f"A window must have lookback + horizon steps, and a channel for each target and covariate: the shape "
                f"{expected}. Received: {tuple(input_shape)}"
            )
        return input_shape[0], self.horizon, self.targets, len(self.quantiles)

    def _check_inputs(self, x: Data) -> None:
        windows = x
        if hasattr(x, "element_spec"):
            spec = x.element_spec
            windows = spec[0] if isinstance(spec, tuple) else spec
        shape = getattr(windows, "shape", None)
        if shape is not None:
            self.compute_output_shape(tuple(shape))

    def _signature(self) -> keras.InputSpec:
        num_steps = self.lookback + self.horizon
        num_channels = self.targets + self.past + self.known
        return keras.InputSpec(shape=(None, num_steps, num_channels), dtype="float32", name="windows")
