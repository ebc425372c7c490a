"""The kernel's operations in NumPy, with gradients by complex steps. With no framework, a sanitizer can run it."""

import itertools

import numpy as np

from keras_seq._native.interactions import InteractionRuns, WeightedSum
from keras_seq._native.kernel_bank import BankShares
from keras_seq._native.pooled_convolution import PredictingStage, TrainingStage
from keras_seq._native.recurrence import Recurrence
from keras_seq._native.whitening import Whitening

EPSILON = 1e-3


def normal(rng, *shapes):
    return [rng.normal(size=shape).astype("float32") for shape in shapes]


def check_with_gradients(operation, expected, operands, places, rng, tolerance):
    """Compares the results with `expected(*operands)`, and each gradient at `places` along a random direction."""
    results, tape = operation.record(*operands)
    precise = [operand.astype("float64") for operand in operands]
    for found, unrecorded, wanted in zip(results, operation.forward(*operands), expected(*precise), strict=True):
        np.testing.assert_allclose(found, wanted, atol=tolerance, rtol=tolerance)
        np.testing.assert_array_equal(found, unrecorded)

    upstream = normal(rng, *(result.shape for result in results))
    gradients = operation.backward(tape, upstream, operands)
    assert [gradient.shape for gradient in gradients] == [operand.shape for operand in operands]
    for place in places:
        direction = rng.normal(size=operands[place].shape)
        moved = list(precise)
        moved[place] = precise[place] + 1e-20j * direction
        pairs = zip(expected(*moved), upstream, strict=True)
        slope = sum((result.imag * weights).sum() for result, weights in pairs) * 1e20
        error = abs((gradients[place] * direction).sum() - slope)
        assert error <= 2 * tolerance * (1 + np.linalg.norm(gradients[place])), place


def recurrence_operands(rng, is_gru, batch, steps, features, units, masked):
    width = units * (3 if is_gru else 4)
    x, h, c = normal(rng, (batch, steps, features), (batch, units), (batch, 0 if is_gru else units))
    kernel, recurrent, bias = normal(rng, (features, width), (units, width), (2, width) if is_gru else width)
    mask = rng.random((batch, steps if masked else 0)) < 0.7
    operands = [x, mask, h / 2, c, kernel / np.sqrt(features), recurrent / np.sqrt(units), bias / 2]
    return [operand.astype("float32") for operand in operands]


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def expected_recurrence(operation, x, mask, h, c, kernel, recurrent, bias):
    outputs = []
    steps = range(x.shape[1])
    for t in reversed(steps) if operation.reverse else steps:
        if operation.is_gru:
            z, r, n = np.split(x[:, t] @ kernel + bias[0], 3, 1)
            hz, hr, hn = np.split(h @ recurrent + bias[1], 3, 1)
            update = sigmoid(z + hz)
            new_h = update * h + (1 - update) * np.tanh(n + sigmoid(r + hr) * hn)
            new_c = c
        else:
            i, f, g, o = np.split(x[:, t] @ kernel + h @ recurrent + bias, 4, 1)
            new_c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            new_h = sigmoid(o) * np.tanh(new_c)
        live = mask[:, t, None] > 0 if mask.size else True
        h = np.where(live, new_h, h)
        c = np.where(live, new_c, c)
        outputs.append(h)
    sequences = np.stack(outputs, 1)
    return [sequences if operation.return_sequences else sequences[:, :0], h, c]


def check_recurrence(operation, operands, rng):
    def expected(*arrays):
        return expected_recurrence(operation, *arrays)

    check_with_gradients(operation, expected, operands, [0, 2, 3, 4, 5, 6], rng, 1e-5)


def check_any_recurrence(rng, threads):
    is_gru, reverse, return_sequences, masked, is_single = (rng.random(5) < 0.5).tolist()
    batch, steps, features, units = rng.integers(1, [40, 12, 40, 80]).tolist()
    if is_single:
        batch = 1
        steps *= 5
    operands = recurrence_operands(rng, is_gru, batch, steps, features, units, masked)
    check_recurrence(Recurrence(is_gru, reverse, return_sequences, threads), operands, rng)


def pooled_responses(x, kernel, lengths, pool):
    """The maxima, and 1 for each pool that counts. Complex numbers compare by their real parts first."""
    taps = len(kernel)
    pools = -(-x.shape[1] // pool)
    maxima = []
    for signal, length in zip(x, lengths.astype(int), strict=True):
        padded = np.pad(signal[:length], [((taps - 1) // 2, taps // 2), (0, 0)])
        responses = sum(padded[i : i + length] @ kernel[i] for i in range(taps))
        own = np.maximum.reduceat(responses, np.arange(0, length, pool))
        maxima.append(np.pad(own, [(0, pools - len(own)), (0, 0)]))
    return np.array(maxima), (np.arange(pools) * pool < lengths[:, None])[..., None]


def check_convolutions(rng, threads):
    batch, steps, channels, taps, filters, pool = rng.integers(1, [4, 200, 7, 20, 140, 60]).tolist()
    if rng.random() < 0.5:
        pool = pool % 4 + 1
    x, kernel, gamma, beta = normal(rng, (batch, steps, channels), (taps, channels, filters), filters, filters)
    lengths = rng.integers(1, steps + 1, batch).astype("float32")
    operands = [x, kernel, lengths, gamma, beta]

    (found,) = PredictingStage(pool, threads).forward(*operands)
    pooled, counted = pooled_responses(x, kernel, lengths, pool)
    np.testing.assert_allclose(found, np.maximum(0, pooled * gamma + beta) * counted, atol=1e-4)

    def expected(x, kernel, lengths, gamma, beta):
        pooled, counted = pooled_responses(x, kernel, lengths, pool)
        mean = pooled[counted[..., 0]].mean(axis=0)
        variance = ((pooled[counted[..., 0]] - mean) ** 2).mean(axis=0)
        outputs = (pooled - mean) / np.sqrt(variance + EPSILON) * gamma + beta
        return [outputs * (outputs.real > 0) * counted, mean.real, variance.real]

    check_with_gradients(TrainingStage(pool, EPSILON, threads), expected, operands, [0, 1, 3, 4], rng, 5e-4)


def check_whitening(rng, threads):
    batch, steps, channels, taps = rng.integers(1, [4, 100, 5, 18]).tolist()
    x, mean, scale, filters = normal(rng, (batch, steps, channels), channels, channels, (taps, channels))
    scale = 1 + scale**2
    x[rng.random(x.shape) < 0.03] = np.nan
    x[0, rng.integers(steps) :] = np.nan
    outputs, lengths = Whitening(2.0, threads).forward(x, mean, scale, filters)

    standardised = np.pad((x - mean) / scale, [(0, 0), (taps - 1, 0), (0, 0)], constant_values=np.nan)
    residuals = sum(standardised[:, i : i + steps] * filters[i] for i in range(taps))
    wanted = np.concatenate([standardised[:, taps - 1 :], np.clip(residuals, -2, 2)], axis=-1)
    np.testing.assert_allclose(outputs, np.nan_to_num(wanted), atol=1e-4)
    has_value = ~np.isnan(x).all(axis=-1)
    assert lengths.tolist() == [max(np.flatnonzero(row), default=0) + 1 for row in has_value]


def check_kernel_bank(rng, threads):
    batch, steps, channels, kernels, dilations, slots = rng.integers(1, [4, 130, 5, 140, 4, 4]).tolist()
    shapes = [(batch, steps, channels), (dilations, 9 * slots + 1, kernels), (channels, dilations, slots)]
    x, weights, mixing = normal(rng, *shapes)
    x = np.pad(x, [(0, 0), (0, 1), (0, 0)])
    side = int(kernels**0.5)
    spacing = rng.integers(1, 2 * steps + 1, dilations)
    ends = rng.integers(1, steps + 1, (batch, dilations))
    begins = rng.integers(ends)
    counts = (each.astype("float32") for each in (spacing, begins, ends))
    (found,) = BankShares(9, threads).forward(x, weights, mixing, *counts)
    for b, d in np.ndindex(ends.shape):
        places = np.arange(begins[b, d], ends[b, d] + 1)[:, None] + spacing[d] * np.arange(-4, 5)
        windows = x[b, np.clip(places, -1, steps)] @ mixing[:, d]
        ramps = np.clip(windows.reshape(len(places), -1) @ weights[d, :-1] + weights[d, -1], 0, 6) / 6
        now = ramps[:-1]
        both = now[:, :side].T @ now[:, -side:] / len(now)
        wanted = np.concatenate([now.mean(axis=0), np.maximum(now, ramps[1:]).mean(axis=0), both.ravel()])
        np.testing.assert_allclose(found[b, d], wanted, atol=1e-4)


def check_interactions(rng, threads):
    """Some of all pairs or triples, in no order."""
    batch, fields, dim, order = rng.integers([0, 3, 1, 2], [30, 9, 50, 4]).tolist()
    every = list(itertools.combinations(range(fields), order))
    chosen = rng.permutation(every)[: rng.integers(1, len(every) + 1)]
    x, weights = normal(rng, (batch, fields, dim), len(chosen))
    (found,) = WeightedSum(InteractionRuns(chosen, fields), threads).forward(x, weights)
    wanted = x.astype("float64")[:, chosen].prod(axis=2).sum(axis=2) @ weights[:, None]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


#: Each takes a generator and a number of threads, and checks one operation on random sizes.
CHECKS = [check_any_recurrence, check_convolutions, check_whitening, check_kernel_bank, check_interactions]
