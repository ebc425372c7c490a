import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq.estimators.sequences import _blocks as blocks
from keras_seq.models import DelayedLSTM


def outputs(block, x):
    model = DelayedLSTM(2, len(block.head_bias), len(block.head))
    blocks.set_block(model, block)
    return model.stream().push(x)


@settings(max_examples=4)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 99))
def test_one_wide_network_gives_the_weighted_sum_of_its_blocks(widths, seed):
    rng = np.random.default_rng(seed)
    parts = [blocks.random_block(2, units, 3, 20, rng)._replace(head_bias=rng.normal(size=3)) for units in widths]
    factors, x = rng.normal(size=len(parts)), rng.normal(size=(9, 2))
    expected = sum(factor * outputs(part, x) for part, factor in zip(parts, factors, strict=True))
    np.testing.assert_allclose(outputs(blocks.summed(blocks.side_by_side(parts), factors), x), expected, atol=1e-5)
