"""The estimator for forecasts."""

from keras_seq.estimators.forecasts._estimator import Forecaster

__all__ = ["Forecaster"]
