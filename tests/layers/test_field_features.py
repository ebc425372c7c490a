import keras
import numpy as np
import pandas as pd
import pytest
from keras import ops

from keras_seq.data import FieldEncoder
from keras_seq.layers import FieldFeatures

pytestmark = pytest.mark.portable


def features(frame, rows=None, **options):
    encoder = FieldEncoder(min_count=1).fit(frame)
    layer = FieldFeatures(encoder.fields_, encoder.knots_, **options)
    return ops.convert_to_numpy(layer(encoder.transform(frame if rows is None else rows)))


def test_a_number_gives_its_value_its_soft_bins_and_a_flag():
    knots = np.array([-4.5, -1.5, 0.5, 2.5, 30.5])
    rows = pd.DataFrame({"a": [-4.5, -0.5, 30.5, np.nan]})
    found = features(pd.DataFrame({"a": knots}), rows, num_bins=2)
    squashed = np.arcsinh((knots - 0.5) / 4)
    scaled = (squashed - squashed.mean()) / squashed.std()
    expected = [[scaled[0], 0, 0, 0], [scaled[1:3].mean(), 0.75, 0, 0], [scaled[4], 1, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_equal_ratios_of_large_numbers_are_equal_steps():
    values = features(pd.DataFrame({"a": 1.5 * 10.0 ** np.arange(8)}), num_bins=0)[:, 0]
    np.testing.assert_allclose(np.diff(values)[2:], np.diff(values)[-1], rtol=1e-3)


def test_categories_are_one_hot_unless_they_are_large_and_lists_are_shares():
    frame = pd.DataFrame({"small": ["a", "b", None], "large": ["x", "y", "z"], "tags": [["p", "q"], ["q"], ["p"]]})
    expected = [[0, 0, 1, 0, 0, 0, 0, 0, 0.5, 0.5], [0, 0, 0, 1, 0, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0, 0, 0, 1, 0]]
    np.testing.assert_array_equal(features(frame, max_ids=4), expected)


def test_the_knots_are_saved_and_those_of_another_encoder_are_refused(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 2.5, 70.5], "b": list("xyx")})
    encoder = FieldEncoder(min_count=1).fit(frame)
    model = keras.Sequential([keras.Input((2,)), FieldFeatures(encoder.fields_, encoder.knots_)])
    model.save(tmp_path / "model.keras")
    x = encoder.transform(frame)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict_on_batch(x), model.predict_on_batch(x))
    with pytest.raises(ValueError, match="3 knots for the field 'a'"):
        FieldFeatures(encoder.fields_, {"a": [1, 2]})
