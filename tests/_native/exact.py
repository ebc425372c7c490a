"""The kernels in NumPy, with gradients by complex steps. With no framework, a sanitizer can run it."""

import itertools

import numpy as np


def operands(rng, is_gru, batch, steps, features, units, masked):
    width = units * (3 if is_gru else 4)
    shapes = [
        (batch, steps, features),
        (batch, units),
        (batch, 0 if is_gru else units),
        (features, width),
        (units, width),
    ]
    x, h, c, kernel, recurrent, bias = (rng.normal(size=shape) for shape in [*shapes, (2, width) if is_gru else width])
    mask = rng.random((batch, steps if masked else 0)) < 0.7
    floats = [x, h / 2, c, kernel / np.sqrt(features), recurrent / np.sqrt(units), bias / 2]
    x, *others = (each.astype("float32") for each in floats)
    return [x, mask, *others]


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def expected(options, x, mask, h, c, kernel, recurrent, bias):
    outputs = []
    for t in range(x.shape[1])[:: -1 if options.reverse else 1]:
        if options.is_gru:
            (z, r, n), (hz, hr, hn) = (
                np.split(x[:, t] @ kernel + bias[0], 3, 1),
                np.split(h @ recurrent + bias[1], 3, 1),
            )
            update = sigmoid(z + hz)
            new_h, new_c = update * h + (1 - update) * np.tanh(n + sigmoid(r + hr) * hn), c
        else:
            i, f, g, o = np.split(x[:, t] @ kernel + h @ recurrent + bias, 4, 1)
            new_c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            new_h = sigmoid(o) * np.tanh(new_c)
        live = mask[:, t, None] if mask.size else True
        h, c = np.where(live, new_h, h), np.where(live, new_c, c)
        outputs.append(h)
    return [np.stack(outputs, 1)[:, : None if options.sequences else 0], h, c]


def check(recurrence, arrays, rng):
    """Each gradient is compared along a random direction."""
    *results, ticket = recurrence.forward(True, *arrays)
    exact = [each.astype("float64") if each.dtype != bool else each for each in arrays]
    for found, unrecorded, wanted in zip(
        results, recurrence.forward(False, *arrays), expected(recurrence.options, *exact), strict=False
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
        np.testing.assert_array_equal(found, unrecorded)
    upstream = [rng.normal(size=each.shape).astype("float32") for each in results]
    gradients = recurrence.backward(ticket, *upstream, *arrays)
    for place, gradient in zip([0, 2, 3, 4, 5, 6], gradients, strict=True):
        direction = rng.normal(size=gradient.shape)
        moved = [each + 1e-20j * direction if i == place else each for i, each in enumerate(exact)]
        pairs = zip(expected(recurrence.options, *moved), upstream, strict=True)
        slope = sum((result.imag * weights).sum() for result, weights in pairs) * 1e20
        assert abs((gradient * direction).sum() - slope) <= 2e-5 * (1 + np.linalg.norm(gradient)), place


def check_filters(filters, rng, threads):
    """Both pooled convolutions, on random sizes."""
    batch, steps, channels, taps, count, pool, dilations, slots = rng.integers(1, [4, 130, 5, 20, 140, 60, 4, 4])
    shapes = [(batch, steps, channels), (taps, channels, count), count, (dilations, 9 * slots + 1, count)]
    x, kernel, bias, bank, mixing = (
        rng.normal(size=s).astype("float32") for s in [*shapes, (channels, dilations, slots)]
    )
    ends = rng.integers(1, steps + 1, batch)
    found = filters.max_pooled(int(pool), threads, x, kernel, bias, -bias[::-1], ends.astype("float32"))
    for signal, end, pooled in zip(x, ends, found, strict=True):
        padded = np.pad(signal[:end], [((taps - 1) // 2, taps // 2), (0, 0)])
        responses = sum(padded[i : i + end] @ kernel[i] for i in range(taps))
        wanted = np.maximum(0, np.maximum.reduceat(responses, np.arange(0, end, pool)) * bias - bias[::-1])
        np.testing.assert_allclose(pooled, np.pad(wanted, [(0, len(pooled) - len(wanted)), (0, 0)]), atol=1e-4)

    x, side, spacing = np.pad(x, [(0, 0), (0, 1), (0, 0)]), int(count**0.5), rng.integers(1, 2 * steps + 1, dilations)
    ends = rng.integers(1, steps + 1, (batch, dilations))
    begins = rng.integers(ends)
    found = filters.shares(threads, x, bank, mixing, *(each.astype("float32") for each in (spacing, begins, ends)))
    for b, d in np.ndindex(ends.shape):
        places = np.arange(begins[b, d], ends[b, d] + 1)[:, None] + spacing[d] * np.arange(-4, 5)
        windows = x[b, np.clip(places, -1, steps)] @ mixing[:, d]
        ramps = np.clip(windows.reshape(len(places), -1) @ bank[d, :-1] + bank[d, -1], 0, 6) / 6
        now = ramps[:-1]
        both = now[:, :side].T @ now[:, -side:] / len(now)
        wanted = np.concatenate([now.mean(axis=0), np.maximum(now, ramps[1:]).mean(axis=0), both.ravel()])
        np.testing.assert_allclose(found[b, d], wanted, atol=1e-4)


def check_interactions(interactions, rng, threads):
    """Some of all pairs or triples, in no order, on random sizes."""
    batch, fields, dim, order = rng.integers([0, 3, 1, 2], [30, 9, 50, 4])
    every = list(itertools.combinations(range(fields), order))
    chosen = rng.permutation(every)[: rng.integers(1, len(every) + 1)]
    x, weights = (rng.normal(size=shape).astype("float32") for shape in [(batch, fields, dim), len(chosen)])
    wanted = x.astype("float64")[:, chosen].prod(axis=2).sum(axis=2) @ weights[:, None]
    np.testing.assert_allclose(interactions.WeightedSum(chosen, fields)(threads, x, weights), wanted, atol=1e-4)
