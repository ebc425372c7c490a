"""Each fails if Keras changes the attributes in which its own callbacks keep their state."""

import math

import keras
import pytest

from keras_seq._backend import stock_callbacks
from tests._backend.tiny import X, line

pytestmark = pytest.mark.portable


def fit_with_scores(scores, *callbacks):
    """Trains an epoch for each score, which is logged as `score`. Returns the number of epochs that were trained."""
    logger = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=scores[epoch]))
    return len(line().fit(X, X, epochs=len(scores), verbose=0, callbacks=[logger, *callbacks]).epoch)


def test_every_attribute_that_is_saved_exists(tmp_path):
    model = line()
    model.compile(keras.optimizers.SGD(use_ema=True), "mae")
    callbacks = [
        keras.callbacks.EarlyStopping("loss"),
        keras.callbacks.ReduceLROnPlateau("loss"),
        keras.callbacks.ModelCheckpoint(tmp_path / "model.weights.h5", save_weights_only=True),
        keras.callbacks.SwapEMAWeights(),
        keras.callbacks.TensorBoard(tmp_path / "board", write_graph=False),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model.fit(X, X, verbose=0, callbacks=callbacks)
    found = {type(callback): tuple(stock_callbacks.get_state(callback)) for callback in callbacks}
    assert found == stock_callbacks._STATE_ATTRIBUTES


def test_a_swap_of_the_averages_is_seen():
    swapper = keras.callbacks.SwapEMAWeights()
    seen = []

    def look(batch, logs):
        seen.append(stock_callbacks.has_swapped(swapper))

    model = line()
    model.compile(keras.optimizers.SGD(use_ema=True), "mae")
    probe = keras.callbacks.LambdaCallback(on_train_batch_end=look, on_test_batch_end=look)
    model.fit(X, X, validation_data=(X, X), verbose=0, callbacks=[swapper, probe])
    assert seen == [False, True]


def test_a_monitor_takes_a_default_mode_and_gets_past_a_first_nan():
    monitor = keras.callbacks.EarlyStopping("score", patience=9)

    def prepare(epoch, logs):
        stock_callbacks.set_default_mode(monitor, "max")
        stock_callbacks.set_default_best(monitor)

    fit_with_scores([math.nan, 2, 3, 1], keras.callbacks.LambdaCallback(on_epoch_begin=prepare), monitor)
    assert monitor.best == 3


def test_an_uncounted_epoch_uses_up_no_patience():
    monitor = keras.callbacks.EarlyStopping("score", mode="max", patience=2)

    def spare_second_epoch(epoch, logs):
        if epoch == 1:
            stock_callbacks.leave_epoch_uncounted(monitor)

    assert (
        fit_with_scores([9, 1, 1, 1, 1], keras.callbacks.LambdaCallback(on_epoch_end=spare_second_epoch), monitor) == 4
    )


def test_a_monitor_that_forgets_its_best_starts_again():
    monitor = keras.callbacks.EarlyStopping("score", mode="max", patience=2)

    def forget_in_third_epoch(epoch, logs):
        if epoch == 2:
            stock_callbacks.forget_best(monitor)

    forgetter = keras.callbacks.LambdaCallback(on_epoch_end=forget_in_third_epoch)
    assert fit_with_scores([9, 1, 2, 1, 1, 1], forgetter, monitor) == 5
    assert monitor.best == 2


def test_a_logger_appends_to_a_replaced_log_without_a_second_header(tmp_path):
    logger = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    replacer = keras.callbacks.LambdaCallback(on_train_begin=lambda _: stock_callbacks.replace_log(logger, b"saved\n"))
    fit_with_scores([1], logger, replacer)
    first_cells = [row.split(",")[0] for row in (tmp_path / "log.csv").read_text().splitlines()]
    assert first_cells == ["saved", "0"]
