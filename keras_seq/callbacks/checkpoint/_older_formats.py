"""Converts the state in a checkpoint of an older version to what the current version holds."""

from keras_seq._core.types import Config


def upgrade(state: Config, version: int) -> Config:
    """Returns the state of a file of this `version` in the current layout."""
    if version == 1:
        return _from_version_1(state)
    if version == 2 and "given" in state:  # `best.npz` holds only the model.
        return _from_version_2(state)
    return state


def _from_version_2(state: Config) -> Config:
    """That version digested samples of the data, which cannot be compared with digests of the whole."""
    task = dict(state["given"])
    sample_digests = task.pop("content")
    del task["validation"]
    if task["arrays"]:
        task["sample"] = sample_digests[0]
    return {**state, "given": task}


def _from_version_1(state: Config) -> Config:
    """That version knew one optimizer, and of the data only where our loaders stood."""
    data = state["data"]
    steps, *loaders = data["layout"]
    loader_starts = {}
    for number, seed in enumerate(data["seeds"]):
        loader_starts[f"loader {number}"] = {"seed": seed, "next_pass": data["passes"][number]}
    return {
        "model": _model_from_version_1(state),
        "progress": state["progress"],
        "tracked": state["tracked"],
        "given": {"steps": steps, "loaders": loaders},
        "data": {"log": None, "starts": loader_starts, "carried": data["carried"], "shapes": []},
        "validation": None,
        "random": _random_states_from_version_1(state, loader_starts),
    }


def _model_from_version_1(state: Config) -> Config:
    model = state["model"]
    optimizer = {"kinds": model["optimizers"], "values": model["optimizer"], "trains": None}
    not_recorded: Config = {"averages": [], "global_seed": [], "tensors": [], "tables": []}
    return {**model, **state["volatile"], **not_recorded, "optimizers": {"optimizer": optimizer}}


def _random_states_from_version_1(state: Config, loader_starts: Config) -> Config:
    # An iterator that had been read had claimed its pass, which moved the loader on to the next.
    was_iterator_read = state["progress"]["step"] or state["data"]["carried"]
    passes_claimed = 1 if was_iterator_read else 0
    states = {}
    for name, start in loader_starts.items():
        states[name] = {**start, "next_pass": start["next_pass"] + passes_claimed}
    if state["random"]:
        states["torch"], *of_gpus = state["random"]
        for device, of_gpu in enumerate(of_gpus):
            states[f"cuda {device}"] = of_gpu
    return states
