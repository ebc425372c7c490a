"""Ridge regression for many penalties at the cost of one."""

import numpy as np
from scipy import linalg


class RidgePath:
    """Solves a ridge regression with no intercept for any penalty, from one eigendecomposition.

    Args:
        x, y: `(rows, features)` and `(rows, outputs)`, with each row multiplied by the square root of its weight.

    Attributes:
        eigenvalues: The eigenvalues of `x.T @ x`.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.eigenvalues, self._eigenvectors = linalg.eigh(x.T @ x)
        self._projected_targets = self._eigenvectors.T @ (x.T @ y)

    def slopes(self, penalty: float) -> np.ndarray:
        """Returns the `(features, outputs)` coefficients."""
        shrunk = self._projected_targets / (self.eigenvalues + penalty)[:, None]
        return self._eigenvectors @ shrunk
