"""A ridge regression on moving averages of the inputs, written as the weights of an LSTM.

With few frames and noisy targets it is hard to beat, and in this form it joins the networks in one model.
"""

import itertools

import numpy as np
from scipy import linalg, signal, special

from keras_seq.estimators.sequences._blocks import Block

#: The share of each average that is left after a frame.
DECAYS = (0.0, 0.6, 0.9)

_PENALTIES = np.logspace(-4, 2, 13)
_MAX_RANK = 24
# Inputs scaled down this far stay in the straight part of tanh, and a gate with this bias stays open.
_SMALL, _OPEN = 0.01, 20.0


def averages(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """`(frames, decays * features)`. Each recording starts from zeros, as an LSTM does."""
    recordings = [x[start:end] for start, end in itertools.pairwise(edges)]
    by_decay = [[signal.lfilter([1 - decay], [1, -decay], each, axis=0) for each in recordings] for decay in DECAYS]
    return np.concatenate([np.concatenate(parts) for parts in by_decay], axis=1)


def fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray, held: np.ndarray) -> list[Block]:
    """A block for each column of the mask `held`, fitted on the other rows, with the penalty that suits those best."""
    solutions, errors = [], np.zeros(len(_PENALTIES))
    for out in held.T:
        shares = weights * ~out / weights[~out].sum()
        x_mean, y_mean = shares @ x, shares @ y
        rooted = (x - x_mean) * np.sqrt(shares)[:, None]
        values, vectors = linalg.eigh(rooted.T @ rooted)
        cross, unseen = vectors.T @ (rooted.T @ ((y - y_mean) * np.sqrt(shares)[:, None])), (x[out] - x_mean) @ vectors
        for i, penalty in enumerate(_PENALTIES):
            found = unseen @ (cross / (values + penalty)[:, None]) + y_mean
            errors[i] += weights[out] @ np.mean((found - y[out]) ** 2, axis=1)
        solutions.append((values, vectors, cross, x_mean, y_mean))
    return [_as_block(_PENALTIES[errors.argmin()], *solution) for solution in solutions]


def _as_block(
    penalty: float, values: np.ndarray, vectors: np.ndarray, cross: np.ndarray, x_mean: np.ndarray, y_mean: np.ndarray
) -> Block:
    """One unit for each decay and each of the main directions of the predictions."""
    rotated = cross / (values + penalty)[:, None]
    directions = linalg.svd(rotated * np.sqrt(np.abs(values))[:, None], full_matrices=False)[2][:_MAX_RANK]
    slopes, decays = vectors @ rotated @ directions.T, np.repeat(DECAYS, len(directions))
    inputs = np.concatenate(np.split(slopes, len(DECAYS)), axis=1)
    sizes = np.maximum(linalg.norm(inputs, axis=0), 1e-12) / _SMALL
    kernel, units = np.zeros((len(inputs), 4, len(decays))), len(decays)
    kernel[:, 2] = inputs / sizes
    bias = np.array([[_OPEN], [0], [0], [_OPEN]]) * np.ones(units)
    bias[1] = np.clip(special.logit(decays), -_OPEN, _OPEN)
    head = np.tile(directions, (len(DECAYS), 1)) * (sizes * (1 - decays))[:, None]
    return Block(kernel, np.zeros((units, 4, units)), bias, head, y_mean - x_mean @ slopes @ directions)
