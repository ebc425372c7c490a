"""The binding of `batch_norm.h`: batch normalisation by the batch's own statistics, followed by ReLU."""

import numpy as np

from keras_seq._native import arrays, library

# A value is read three times from memory, which takes about as long as this many multiplications.
_COST_PER_VALUE = 32


class RectifiedBatchNorm:
    """One forward pass over `(batch, steps, features)`, and then its gradient. Steps past `lengths` give zeros."""

    def __init__(
        self, x: np.ndarray, lengths: np.ndarray, gamma: np.ndarray, beta: np.ndarray, epsilon: float, threads: int
    ) -> None:
        batch, steps, features = x.shape
        self._shape = x.shape
        self._mean = arrays.empty((features,))
        self._variance = arrays.empty((features,))
        self._fields: dict[str, int | np.ndarray] = {
            "batch": batch,
            "steps": steps,
            "features": features,
            "threads": library.threads_for(x.size * _COST_PER_VALUE, min(threads, batch)),
            "x": arrays.checked("x", x, x.shape),
            "lengths": arrays.checked("lengths", lengths, (batch,)),
            "gamma": arrays.checked("gamma", gamma, (features,)).copy(),
            "beta": arrays.checked("beta", beta, (features,)).copy(),
            "epsilon": np.array([epsilon], np.float32),
            "mean": self._mean,
            "variance": self._variance,
        }

    def forward(self) -> list[np.ndarray]:
        """Returns the outputs, and each feature's mean and variance."""
        outputs = arrays.empty(self._shape)
        library.run("batch_norm_forward", **self._fields, outputs=outputs, d_x=None, d_gamma=None, d_beta=None)
        # A backend may write into what it is given, and `backward` still needs the statistics.
        return [outputs, arrays.copy(self._mean), arrays.copy(self._variance)]

    def backward(self, d_outputs: np.ndarray) -> list[np.ndarray]:
        """Returns the gradients of `x`, `gamma` and `beta`."""
        d_outputs = arrays.checked("d_outputs", d_outputs, self._shape)
        d_x = arrays.empty(self._shape)
        d_gamma = arrays.empty(self._mean.shape)
        d_beta = arrays.empty(self._mean.shape)
        library.run("batch_norm_backward", **self._fields, outputs=d_outputs, d_x=d_x, d_gamma=d_gamma, d_beta=d_beta)
        return [d_x, d_gamma, d_beta]
