import io

import keras
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import keras_seq as ks


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_history_pairs_validation_with_training_and_skips_gaps():
    figure = ks.plots.history(pd.DataFrame({"epoch": [0, 1], "loss": [3, 2], "val_loss": [np.nan, 4], "auc": [0, 1]}))
    assert [panel.get_title() for panel in figure.axes] == ["loss", "auc"]
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[1, 3], [2, 2]], [[2, 4]]]
    with pytest.raises(ValueError, match="must name some of"):
        ks.plots.history({"loss": [1]}, ["auc"])


def test_interactions_are_symmetric_and_names_stay_text():
    model = ks.models.AutoFM({r"$\nonsense$": 2, "b": 2, "c": 2})
    model.get_layer("pairs").gates.assign([0, -2, 1])
    figure = ks.plots.interactions(model)
    assert figure.axes[0].images[0].get_array().filled(0).tolist() == [[0, 0, 2], [0, 0, 1], [2, 1, 0]]
    figure.savefig(io.BytesIO())


def test_predictions_show_the_error():
    (panel,) = ks.plots.predictions([1, 2], [1, 5]).axes
    assert [line.get_ydata().tolist() for line in panel.lines] == [[1, 2], [1, 5], [0, 3]]
    with pytest.raises(ValueError, match="must both be"):
        ks.plots.predictions([1, 2], [1])


def test_labels_are_drawn_as_steps_with_the_wrong_frames_marked():
    figure = ks.plots.predictions(["walk", None, "$sit$", "walk"], ["walk", "walk", "walk", "$sit$"])
    target, prediction, wrong = figure.axes[0].lines
    np.testing.assert_array_equal([target.get_ydata(), prediction.get_ydata()], [[1, np.nan, 0, 1], [1, 1, 1, 0]])
    assert wrong.get_xdata().tolist() == [2, 3]
    figure.savefig(io.BytesIO())
    (panel,) = ks.plots.predictions([0, -1, 1], [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]]).axes
    assert panel.lines[2].get_xdata().tolist() == [2]


def test_interactions_as_the_command_line_writes_them():
    table = pd.DataFrame({"fields": ["site x hour", "'=a x site", "site x hour x =a"], "gate": [0.5, 0.0, 1.0]})
    (panel, _) = ks.plots.interactions(table).axes
    assert panel.get_title() == "1 of 2 pairs kept"
    assert [label.get_text() for label in panel.get_xticklabels()] == ["site", "hour", "=a"]


def test_saliency_finds_the_stretch_that_decides():
    weights = np.zeros((100, 1), "float32")
    weights[40:45] = 1
    model = keras.Sequential([keras.Input((100,)), keras.layers.Dense(1, "sigmoid", use_bias=False)])
    model.set_weights([weights])
    for label, sign in (None, 1), (0, -1):
        (shade,) = sign * ks.plots.saliency(model, weights[:, 0], label=label).axes[0].images[0].get_array()
        assert 40 <= shade.argmax() < 45
        assert not shade[:25].any()
    with pytest.raises(ValueError, match="`label` must be one of"):
        ks.plots.saliency(model, weights[:, 0], label="other")


def test_an_interval_is_a_band():
    (panel,) = ks.plots.predictions([1, 2], [1, 5], interval=([0, 3], [2, 7])).axes
    assert {tuple(corner) for corner in panel.collections[0].get_paths()[0].vertices} == {
        (0, 0),
        (0, 2),
        (1, 3),
        (1, 7),
    }
    with pytest.raises(ValueError, match="low, high"):
        ks.plots.predictions([1, 2], [1, 5], interval=[0, 3])
