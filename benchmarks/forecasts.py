"""`Forecaster` with default arguments, as the mean of three seeds, beside AutoETS, seasonal naive and LightGBM.

`python -m benchmarks.forecasts [m3] [m4] [ett] [bikes] [alone] [memory]`
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd

import keras_seq as ks
from benchmarks import _real_data
from benchmarks._timing import peak_memory
from benchmarks.quality import over_seeds


def long_table(series):
    lengths = [len(each) for each in series]
    steps = np.concatenate([np.arange(length) for length in lengths])
    names = np.repeat(np.arange(len(series)), lengths)
    return pd.DataFrame({"series": names, "step": steps, "value": np.concatenate(series)})


def m3_monthly():
    """The histories, and what followed them."""
    frame = pd.read_csv(_real_data.folder() / "m3/monthly.csv")
    series = [each.to_numpy() for _, each in frame.groupby("series")["value"]]
    return [each[:-18] for each in series], np.array([each[-18:] for each in series])


def m4_hourly():
    train, test = (
        pd.read_csv(_real_data.folder() / f"m4/Hourly-{part}.csv", index_col=0) for part in ("train", "test")
    )
    return [row[~np.isnan(row)] for row in train.to_numpy("float64")], test.to_numpy("float64")


def mase(histories, truth, forecasts, season):
    scales = [np.abs(each[season:] - each[:-season]).mean() for each in histories]
    return np.mean(np.abs(forecasts - truth).mean(axis=1) / scales)


def auto_ets(histories, horizon, season):
    from statsforecast.models import AutoETS

    return np.array([AutoETS(season).forecast(each, horizon)["mean"] for each in histories])


def seasonal_naive(histories, horizon, season):
    return np.array([np.resize(each[-season:], horizon) for each in histories])


def fitted(seed, horizon, frame, target, **options):
    start = time.perf_counter()
    ours = ks.estimators.Forecaster(horizon, **options, random_state=seed, verbose=0).fit(frame, target)
    return ours, time.perf_counter() - start


def collection(seed, histories, truth, season):
    frame = long_table(histories)
    ours, seconds = fitted(seed, truth.shape[1], frame, "value", time="step", by="series")
    found = ours.predict(frame)
    median, low, high = (found[name].to_numpy().reshape(truth.shape) for name in ("value", "value_q10", "value_q90"))
    yield "seconds", seconds
    yield "MASE", mase(histories, truth, median, season)
    yield "in the band from 10 to 90%", np.mean((low <= truth) & (truth <= high))


def with_peers(title, histories, truth, season):
    over_seeds(title, collection, histories, truth, season)
    for peer in seasonal_naive, auto_ets:
        start = time.perf_counter()
        error = mase(histories, truth, peer(histories, truth.shape[1], season), season)
        print(f"    {peer.__name__:<34}{error:9.4f}   in {time.perf_counter() - start:.0f} s", flush=True)


def m3():
    with_peers("M3 monthly", *m3_monthly(), 12)


def m4():
    with_peers("M4 hourly", *m4_hourly(), 24)


def each_alone(seed, histories, truth):
    forecasts = []
    seconds = []
    for history in histories:
        frame = long_table([history]).drop(columns="series")
        ours, taken = fitted(seed, truth.shape[1], frame, "value", time="step")
        forecasts.append(ours.predict(frame)["value"])
        seconds.append(taken)
    yield "seconds, the longest", max(seconds)
    yield "MASE", mase(histories, truth, np.array(forecasts), 12)


def alone():
    """The estimator is given step numbers, and must find the season. AutoETS is told it."""
    histories, truth = m3_monthly()
    chosen = np.random.default_rng(0).choice(len(truth), 50, replace=False)
    histories = [histories[i] for i in chosen]
    over_seeds("50 of M3's monthly series, each alone", each_alone, histories, truth[chosen])
    print(f"    {'auto_ets':<34}{mase(histories, truth[chosen], auto_ets(histories, 18, 12), 12):9.4f}")


def transformer(seed, horizon, known_rows=11_520, last_row=14_400):
    """It trains on the training and validation rows, and forecasts every window of the test."""
    frame = pd.read_csv(_real_data.folder() / "ett/ETTh1.csv", parse_dates=["date"])[:last_row]
    names = list(frame.columns[1:])
    frame[names] = (frame[names] - frame[names][:8640].mean()) / frame[names][:8640].std(ddof=0)
    ours, seconds = fitted(seed, horizon, frame[:known_rows], names)
    found = ours.backtest(frame, windows=last_row - known_rows - horizon + 1, stride=1)
    yield "seconds", seconds
    yield "MSE", np.mean([np.mean((found[name] - found[f"{name}_actual"]) ** 2) for name in names])


def ett():
    for horizon in 96, 336:
        over_seeds(f"ETTh1, {horizon} steps", transformer, horizon)


def rentals(seed, days_left_out=0):
    """Each of the last 30 days, from the midnight before it. LightGBM has lags of one day or more."""
    import lightgbm

    frame = pd.read_csv(_real_data.folder() / "seoul_bikes/SeoulBikeData.csv")
    frame = frame[: len(frame) - 24 * days_left_out]
    known = list(frame.columns[3:])
    cut = len(frame) - 30 * 24
    ours, seconds = fitted(seed, 24, frame[:cut], "RentedBikeCount", time=["Date", "Hour"], known=known)
    found = ours.backtest(frame, windows=30)
    yield "seconds", seconds

    counts = frame["RentedBikeCount"]
    x = frame[["Hour", *known]].astype(dict.fromkeys(["Seasons", "Holiday", "FunctioningDay"], "category"))
    x["weekday"] = pd.to_datetime(frame["Date"], dayfirst=True).dt.day_of_week
    x = x.assign(**{f"lag{hours}": counts.shift(hours) for hours in (24, 25, 48, 72, 96, 120, 144, 168, 336)})
    x["day_before"] = counts.shift(24).rolling(24).mean()
    options = {"n_estimators": 600, "learning_rate": 0.03, "colsample_bytree": 0.8, "random_state": seed, "verbose": -1}
    trees = lightgbm.LGBMRegressor(**options).fit(x[:cut], counts[:cut])
    forecasts = {"Forecaster": found["RentedBikeCount"].to_numpy(), "LightGBM": trees.predict(x[cut:]).clip(0)}
    for name, values in forecasts.items():
        yield f"{name}, MAE", np.abs(values - counts[cut:]).mean()
        yield f"{name}, RMSE", np.sqrt(np.mean((values - counts[cut:]) ** 2))


def bikes():
    over_seeds("Seoul's bikes, a day ahead", rentals)


def measure_process(count):
    before = peak_memory()
    frame = long_table(list(100 + np.random.default_rng(0).normal(size=(count, 100)).cumsum(axis=1)))
    ours, seconds = fitted(0, 12, frame, "value", time="step", by="series", max_minutes=0.3)
    ours.predict(frame)
    print(f"    {count:>8,} series of 100 steps: {seconds:4.0f} s, {peak_memory() - before:6.0f} MB beyond the imports")


def memory():
    print("Peak memory of `fit` and `predict`, each in a new process")
    for count in 10_000, 100_000:
        call = f"from benchmarks import forecasts; forecasts.measure_process({count})"
        subprocess.run([sys.executable, "-c", call], check=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (m3, m4, ett, bikes, alone, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
