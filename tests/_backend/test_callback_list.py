"""Each fails if Keras changes how a `CallbackList` calls its callbacks."""

import keras
import pytest

from keras_seq._backend import callback_list
from tests._backend.tiny import X, line

pytestmark = pytest.mark.portable


def test_a_callback_finds_its_fellows_inside_a_hook_and_none_outside():
    seen = []
    other = keras.callbacks.TerminateOnNaN()
    probe = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.extend(callback_list.fellow_callbacks(probe)))
    line().fit(X, X, verbose=0, callbacks=[probe, other])
    assert seen[:2] == [probe, other]
    assert callback_list.fellow_callbacks(probe) == []


def test_a_new_order_holds_for_later_hooks():
    calls = []
    first = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: callback_list.reorder(lambda callbacks: callbacks[::-1]),
        on_epoch_end=lambda *_: calls.append("first"),
    )
    second = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: calls.append("second"))
    line().fit(X, X, verbose=0, callbacks=[first, second])
    assert calls == ["second", "first"]
