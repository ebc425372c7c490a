import numpy as np
import pytest

from keras_seq.estimators._base.targets import class_weights


def test_class_weights():
    data = np.array(["a", "b"]), np.array([0, 0, 1]), np.array([1, 2, 1])
    np.testing.assert_allclose(class_weights("balanced", *data), [2 / 3, 2])
    assert class_weights({"b": 5}, *data).tolist() == [1, 5]
    assert class_weights({"a": 2, "b": 5, "in another fold": 9}, *data).tolist() == [2, 5]
    with pytest.raises(ValueError, match="whose keys are among the classes"):
        class_weights({"B": 5}, *data)
