"""The columns in which `predict` writes a classifier's output."""

import numpy as np
import pandas as pd


def class_table(probabilities: np.ndarray, classes: np.ndarray) -> pd.DataFrame:
    """The likeliest `class` of each row, and then `probability_` with each class."""
    table = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in classes])
    table.insert(0, "class", classes[probabilities.argmax(axis=1)])
    return table
