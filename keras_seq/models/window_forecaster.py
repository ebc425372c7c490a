"""Forecasts of the next steps from a window of the latest ones."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import Config, Shape, Tensor
from keras_seq.losses import QuantileLoss
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.model import Model
from keras_seq.models._histories import Histories, constant, histories_of, in_order, squashed, without_nan

_BLOCKS = 2
# The numbers to which one step's covariates are reduced, and which the network hands to each future step.
_COVARIATE_SUMMARY = 2
_STEP_SUMMARY = 4
_STEP_UNITS = 48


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
        outputs = self.horizon * len(self.quantiles)
        self._linear = self._dense("linear", self.lookback, outputs, "zeros")
        if self.units:
            self._add_network(outputs)
        self._finish()

    def _add_network(self, outputs: int) -> None:
        units = self.units
        small = keras.initializers.VarianceScaling(0.01)
        self._entry = self._dense("entry", 2 * self.lookback + 1 + self.targets, units)
        self._hidden = [self._dense(f"hidden{i}", units, units, activation="relu") for i in range(_BLOCKS)]
        self._mixing = [self._dense(f"mixing{i}", units, units) for i in range(_BLOCKS)]
        self._dropout = keras.layers.Dropout(self.dropout, name="dropout", dtype=self.dtype_policy)
        self._head = self._dense("outputs", units, outputs, small)
        covariates = self.past + self.known
        if covariates:
            steps = self.lookback + self.horizon
            # Both are bounded, so that a long run of extreme covariates cannot carry the forecast away.
            self._summary = self._dense("covariate_summary", covariates, _COVARIATE_SUMMARY, activation="tanh")
            self._context = self._dense("context", steps * _COVARIATE_SUMMARY + covariates, units, small, "tanh")
        if self.known:
            self._to_steps = self._dense("to_steps", units, self.horizon * _STEP_SUMMARY, small)
            self._step_known = self._dense("step_known", self.known, _STEP_UNITS, activation="relu")
            self._step_known_mixing = self._dense("step_known_mixing", _STEP_UNITS, _STEP_UNITS)
            self._step_own = self._dense("step_own", _STEP_SUMMARY + 2, _STEP_UNITS)
            self._step_head = self._dense("step_outputs", _STEP_UNITS, len(self.quantiles), small)

    def _dense(
        self,
        name: str,
        inputs: int,
        outputs: int,
        initializer: keras.Initializer | str = "glorot_uniform",
        activation: str | None = None,
    ) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            outputs, activation, kernel_initializer=initializer, name=name, dtype=self.dtype_policy
        )
        layer.build((None, inputs))
        return layer

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str | None = None, **kwargs: Any
    ) -> None:
        """Defaults: `QuantileLoss` at the model's `quantiles`, and Adam at 0.002 with `global_clipnorm=1`."""
        if optimizer is None:
            optimizer = keras.optimizers.Adam(2e-3, global_clipnorm=1.0)
        super().compile(optimizer, QuantileLoss(self.quantiles) if loss is None else loss, **kwargs)

    def call(self, windows: Tensor, training: bool = False) -> Tensor:
        histories = histories_of(windows, self.lookback, self.targets)
        outputs = self._by_step(self._linear(histories.values))
        if self.units:
            covariates = self._covariates(windows) if self.past or self.known else None
            state = self._state(histories, covariates, training)
            outputs = outputs + self._by_step(self._head(state))
            if self.known:
                outputs = outputs + self._effects(histories, state, outputs, covariates)
        return histories.restored(in_order(ops.cast(outputs, "float32"), self.quantiles))

    def _by_step(self, flat: Tensor) -> Tensor:
        return ops.reshape(flat, (-1, self.targets, self.horizon, flat.shape[-1] // self.horizon))

    def _covariates(self, windows: Tensor) -> Tensor:
        """`(batch, lookback + horizon, covariates)`, with 0 for what is missing or not yet known."""
        covariates = ops.cast(windows[:, :, self.targets :], "float32")
        is_read = np.ones((self.lookback + self.horizon, self.past + self.known), bool)
        is_read[self.lookback :, : self.past] = False
        covariates = ops.where(ops.convert_to_tensor(is_read), covariates, ops.zeros_like(covariates))
        return squashed(without_nan(covariates))

    def _state(self, histories: Histories, covariates: Tensor | None, training: bool) -> Tensor:
        """`(batch, targets, units)`: all that the network makes of a window."""
        spread = histories.scale / (ops.abs(histories.centre) + histories.scale)
        which_target = ops.zeros_like(spread) + constant(np.eye(self.targets))
        state = self._entry(ops.concatenate([histories.values, 1 - histories.is_known, spread, which_target], axis=-1))
        if covariates is not None:
            steps = self.lookback + self.horizon
            summary = ops.reshape(self._summary(covariates), (-1, steps * _COVARIATE_SUMMARY))
            latest = ops.cast(covariates[:, self.lookback - 1], summary.dtype)
            context = self._context(self._dropout(ops.concatenate([summary, latest], axis=-1), training=training))
            state = state + ops.expand_dims(context, 1)
        for hidden, mixing in zip(self._hidden, self._mixing, strict=True):
            state = state + mixing(self._dropout(hidden(state), training=training))
        return state

    def _effects(self, histories: Histories, state: Tensor, outputs: Tensor, covariates: Tensor) -> Tensor:
        """What each future step's own covariates change, by a small network that all steps share.

        It sees the forecast so far and where 0 lies, so that it can learn a factor, such as a closed shop's.
        """
        known = self._step_known_mixing(self._step_known(covariates[:, self.lookback :, self.past :]))
        middle = int(np.argmin(np.abs(np.array(self.quantiles) - 0.5)))
        forecast = outputs[..., middle : middle + 1]
        level = ops.cast(ops.expand_dims(histories.centre / histories.scale, -1), forecast.dtype)
        above_zero = ops.clip(forecast + level, -8, 8)
        own = self._step_own(ops.concatenate([self._by_step(self._to_steps(state)), forecast, above_zero], axis=-1))
        return self._step_head(ops.relu(own + ops.expand_dims(known, 1)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        expected = self._signature().shape
        if len(input_shape) != 3 or any(n not in (None, m) for n, m in zip(input_shape[1:], expected[1:], strict=True)):
            raise ValueError(
                f"A window must have lookback + horizon steps, and a channel for each target and covariate: the shape "
                f"{expected}. Received: {tuple(input_shape)}"
            )
        return input_shape[0], self.horizon, self.targets, len(self.quantiles)

    def _check_inputs(self, x: Tensor) -> None:
        spec = getattr(x, "element_spec", (x,))
        shape = getattr(spec[0] if isinstance(spec, tuple) else spec, "shape", None)
        if shape is not None:
            self.compute_output_shape(tuple(shape))

    def _signature(self) -> keras.InputSpec:
        shape = None, self.lookback + self.horizon, self.targets + self.past + self.known
        return keras.InputSpec(shape=shape, dtype="float32", name="windows")
