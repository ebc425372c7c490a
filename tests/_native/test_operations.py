"""The bindings on arrays, against NumPy."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq._native import library
from keras_seq._native.interactions import InteractionRuns, WeightedSum
from keras_seq._native.operation import CallSite
from keras_seq._native.pooled_convolution import PredictingStage, TrainingStage
from keras_seq._native.recurrence import Operands, Recurrence
from keras_seq._native.sorting import OrderStatistics
from tests._native import exact
from tests._native.processes import needs_kernel

pytestmark = needs_kernel
LSTM = Recurrence(is_gru=False, reverse=False, return_sequences=True, threads=2)
at_each_width = pytest.mark.parametrize("lanes", list(library.INSTRUCTION_SETS))


def example(operation=LSTM, sizes=(5, 4, 3, 6), masked=True):
    return exact.recurrence_operands(np.random.default_rng(0), operation.is_gru, *sizes, masked)


def with_vectors_of(lanes):
    if lanes > library.widest_vector():
        pytest.skip("this processor has no such vectors")
    return mock.patch.multiple(library, widest_vector=lambda: lanes, _WORK_PER_THREAD=1)


@at_each_width
@settings(max_examples=60)
@given(
    operation=st.builds(Recurrence, st.booleans(), st.booleans(), st.booleans(), st.integers(1, 3)),
    sizes=st.tuples(st.integers(1, 45), st.integers(1, 12), st.integers(1, 70), st.integers(1, 83)),
    masked=st.booleans(),
)
def test_recurrences_and_their_gradients(lanes, operation, sizes, masked):
    with with_vectors_of(lanes):
        exact.check_recurrence(operation, example(operation, sizes, masked), np.random.default_rng(1))


@at_each_width
@pytest.mark.parametrize("check", exact.CHECKS)
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), threads=st.integers(1, 3))
def test_every_operation_on_random_sizes(lanes, check, seed, threads):
    with with_vectors_of(lanes):
        check(np.random.default_rng(seed), threads)


def test_order_statistics_count_from_the_largest():
    (found,) = OrderStatistics((3, 0)).forward(np.array([[2, 7, 1, 5]], "float32"))
    assert found.tolist() == [[1, 7]]


def test_the_convolutions_check_shapes_and_types():
    x, kernel, lengths, bias = (np.ones(shape, "float32") for shape in [(2, 5, 3), (3, 3, 4), 2, 4])
    with pytest.raises(ValueError, match="`kernel` must have the shape"):
        PredictingStage(2, 1).forward(x, kernel[:, 1:], lengths, bias, bias)
    with pytest.raises(TypeError, match="`lengths` must be float32"):
        PredictingStage(2, 1).forward(x, kernel, lengths.astype(int), bias, bias)
    with pytest.raises(ValueError, match="`gamma` must have the shape"):
        TrainingStage(2, 1e-3, 1).forward(x, kernel, lengths, bias[1:], bias)
    with pytest.raises(ValueError, match="at most 256"):
        TrainingStage(257, 1e-3, 1)


def test_the_interactions_check_shapes_and_types():
    x = np.ones((2, 3, 4), "float32")
    weights = np.ones(1, "float32")
    total = WeightedSum(InteractionRuns([(0, 2)], 3), 1)
    with pytest.raises(ValueError, match="`x` must have the shape"):
        total.forward(x[:, 1:], weights)
    with pytest.raises(TypeError, match="`weights` must be float32"):
        total.forward(x, weights.astype(int))
    with pytest.raises(ValueError, match="field numbers below 2"):
        InteractionRuns([(0, 2)], 2)


def test_a_binding_that_does_not_match_its_header_is_refused():
    with pytest.raises(RuntimeError, match="Install keras_seq again"):
        library.run("whitening", batch=0)


def test_an_earlier_pass_is_run_again_and_gives_the_same_bits():
    site = CallSite(LSTM)
    operands = example(sizes=(33, 50, 9, 40))
    *results, ticket = site.forward(True, *operands)
    gradients = site.backward(3, ticket, *results, *operands)
    *_, stale_ticket = site.forward(True, *operands)
    site.forward(True, -operands[0], *operands[1:])
    np.testing.assert_equal(site.backward(3, stale_ticket, *results, *operands), gradients)


@pytest.mark.parametrize("is_gru", [False, True])
@pytest.mark.parametrize("batch", [1, 5])
def test_nan_stays_in_its_row_and_out_of_masked_steps(is_gru, batch):
    operation = dataclasses.replace(LSTM, is_gru=is_gru)
    operands = example(operation, (batch, 9, 3, 6))
    x, mask = operands[:2]
    x[mask == 0] = np.nan
    assert np.isnan(x).any()
    results, tape = operation.record(*operands)
    assert all(np.isfinite(each).all() for each in [*results, *operation.backward(tape, results, operands)])

    mask[-1] = 1
    x[-1] = np.nan
    _, h, _ = operation.forward(*operands)
    assert np.flatnonzero(np.isnan(h).any(axis=1)).tolist() == [batch - 1]


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e30])
def test_tiny_and_huge_inputs(scale):
    x, mask, h, c, kernel, recurrent, bias = example()
    operands = [x * np.float32(scale), mask, 0 * h, 0 * c, kernel, recurrent, 0 * bias]
    wanted = exact.expected_recurrence(LSTM, *operands)[0]
    np.testing.assert_allclose(LSTM.forward(*operands)[0], wanted, atol=1e-5 * min(1, scale))


def test_an_empty_batch_has_no_gradient():
    operands = example(sizes=(0, 4, 3, 6), masked=False)
    results, tape = LSTM.record(*operands)
    assert results[0].shape == (0, 4, 6)
    assert not any(each.any() for each in LSTM.backward(tape, results, operands))


@pytest.mark.parametrize(("place", "name"), list(enumerate(Operands._fields)))
def test_a_recurrence_checks_shapes_and_types(place, name):
    operands = example()
    with pytest.raises(TypeError, match=f"`{name}` must be"):
        LSTM.forward(*operands[:place], operands[place].astype("float64"), *operands[place + 1 :])
    with pytest.raises(ValueError, match="must have the shape"):
        LSTM.forward(*operands[:place], operands[place][1:], *operands[place + 1 :])
