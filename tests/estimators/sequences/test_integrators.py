import numpy as np
import pytest
from scipy import signal

import keras_seq as ks
from keras_seq.estimators.sequences._frames import Frames
from keras_seq.estimators.sequences._probe import integrates
from tests.helpers import tensorflow_only, thorough

pytestmark = pytest.mark.portable

RNG = np.random.default_rng(0)
FLOW = RNG.normal(size=(2, 60)).repeat(10, axis=1)[..., None]


def is_found(x, y):
    frames = Frames(x, y, np.ones(len(x)), np.array([0, len(x)]))
    return integrates(frames, lambda rows: y[rows], np.ones(len(x), bool))


def test_only_a_sum_of_the_inputs_counts_as_one():
    x = RNG.normal(size=(3000, 2))
    noise = RNG.normal(size=(3000, 1))
    assert is_found(x, x[:, :1].cumsum(axis=0) + noise)
    assert is_found(x, (x[:, 1:] + 0.3).cumsum(axis=0))
    assert not is_found(x, signal.lfilter([1], [1, -0.9], x[:, :1], axis=0))
    assert not is_found(x, np.arange(3000.0)[:, None] + noise)
    assert not any(is_found(x, RNG.normal(size=(3000, 1)).cumsum(axis=0)) for _ in range(50))


@pytest.mark.slow
def test_a_tank_is_learned_from_one_whole_recording(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_seq.estimators.sequences._recipes._WHOLE_FRAMES", 1)
    level = FLOW.cumsum(axis=1)
    tank = ks.estimators.SequenceRegressor(random_state=0, verbose=0).fit(FLOW[0], level[0])
    assert list(tank.members_["name"]) == ["linear", "state_space"]
    assert tank.held_out_["how"] == "the end of each recording"
    assert tank.score(FLOW[1], level[1]) > 0.999
    with pytest.raises(ValueError, match=r"never forgets.*`validation_data`"):
        tank.predict_interval(FLOW[1])

    tank.save(tmp_path / "tank.keras")
    stream = ks.estimators.load(tmp_path / "tank.keras").stream()
    pieces = [stream.push(piece) for piece in np.split(FLOW[1], 3)]
    np.testing.assert_allclose(np.concatenate(pieces), tank.model_.predict(FLOW[1]), atol=0.01)


def test_whole_recordings_for_validation_give_a_drifting_tank_its_intervals():
    rng = np.random.default_rng(1)
    flow = rng.normal(size=(81, 60)).repeat(10, axis=1)[..., None]
    level = (flow + 0.1 * rng.normal(size=flow.shape)).cumsum(axis=1)
    tank = ks.estimators.SequenceRegressor(members=["linear"], random_state=0, verbose=0)
    tank.fit(flow[0], level[0], validation_data=(list(flow[1:41]), list(level[1:41])))
    low, high = np.array(tank.predict_interval(list(flow[41:])))
    assert np.median(high - low) < level.std()
    assert np.mean((low <= level[41:]) & (level[41:] <= high)) == pytest.approx(0.9, abs=0.08)


@tensorflow_only
@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", thorough("litert")])
def test_the_exported_step_of_a_tank(format, tmp_path, monkeypatch):
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    monkeypatch.setattr("keras_seq.estimators._base.training.train", lambda *_: 1)
    monkeypatch.setattr("keras_seq.estimators._base.blend._shares", lambda *_: np.array([0.99, 0.01]))
    tank = ks.estimators.SequenceRegressor(random_state=0, verbose=0).fit(FLOW[0], FLOW[0].cumsum(axis=0))
    tank.export(tmp_path / "step", format, endpoint="step")
    if format == "onnx":
        session = onnxruntime.InferenceSession(tmp_path / "step")
    else:
        runner = Interpreter(str(tmp_path / "step")).get_signature_runner()
    state = np.zeros((1, tank.model_.state_size()), "float32")
    for frame, expected in zip(FLOW[1, :30].astype("float32"), tank.predict(FLOW[1, :30]), strict=True):
        inputs = {"frames": frame[None, None], "state": state}
        if format == "onnx":
            output, state = session.run(["outputs", "new_state"], inputs)
        else:
            results = runner(**inputs)
            output, state = results["outputs"], results["state"]
        assert output.item() == pytest.approx(expected.item(), abs=1e-3)
