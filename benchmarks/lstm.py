"""FusedLSTM beside the stock layer on each backend, and PyTorch's own: one Adam step, and one prediction."""

import sys

import numpy as np

from benchmarks._peers import compare, keras_peers, keras_steps, onnx_steps, torch_steps
from benchmarks._timing import interleaved

# Batch, steps, channels, units, and whether every step is read out.
SHAPES = {
    "long": (200, 1000, 2, 200, False),
    "short": (100, 100, 28, 60, True),
    "medium": (128, 300, 16, 128, False),
    "small batch": (32, 500, 8, 96, True),
    "one": (1, 500, 8, 96, True),
}


def _batch(shape):
    batch, steps, channels, _, sequences = shape
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, steps, channels), "float32")
    return x, rng.standard_normal((batch, steps, 1) if sequences else (batch, 1), "float32")


def with_keras(shape, ours=False, jit_compile="auto", cell="LSTM"):
    import keras

    from keras_seq.layers import fuse

    if keras.backend.backend() == "torch":
        sys.modules["torch"].set_flush_denormal(True)  # As in `with_torch`.
    layer = getattr(keras.layers, cell)(shape[3], return_sequences=shape[4])
    layer = fuse(layer) if ours else layer
    model = keras.Sequential([keras.Input(shape[1:3]), layer, keras.layers.Dense(1)])
    model.compile("adam", "mse", jit_compile=jit_compile)
    return keras_steps(model, _batch(shape))


def with_torch(shape, onnx=False):
    import torch

    torch.set_flush_denormal(True)  # Vanishing gradients would otherwise slow it several times over.

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(shape[2], shape[3], batch_first=True)
            self.head = torch.nn.Linear(shape[3], 1)

        def forward(self, x):
            outputs, (h, _) = self.lstm(x)
            return self.head(outputs if shape[4] else h[0])

    network = Network()
    if onnx:
        return onnx_steps(network, _batch(shape)[0])
    return torch_steps(network, torch.nn.MSELoss(), [torch.optim.Adam(network.parameters(), fused=True)], _batch(shape))


def matmul_rate():
    """The machine's float32 matrix-multiply rate in FLOP a second, by the faster of two libraries."""
    import torch

    tensor = torch.randn(2048, 2048)
    array = tensor.numpy()
    products = {"PyTorch": lambda: tensor @ tensor, "NumPy": lambda: array @ array}
    return 2 * 2048**3 / min(interleaved(products, rounds=3, inner=5).values())


def main(names=SHAPES):
    for name in names:
        batch, steps, channels, units, _ = shape = SHAPES[name]
        peers = keras_peers("benchmarks.lstm", shape=shape)
        if name != "long":  # There its step takes minutes.
            peers["Keras on PyTorch"] = {**peers["stock Keras"], "backend": "torch"}
        peers["ONNX Runtime"] = {**peers["PyTorch"], "onnx": True}
        if name == "short":
            peers |= {f"GRU, {who}": {**peers[who], "cell": "GRU"} for who in ("keras_seq", "stock Keras")}
        seconds = compare(f"LSTM, {name}: {shape}", peers, rounds=3 if steps > 500 else 5)
        rate, work = matmul_rate(), 3 * 2 * batch * steps * (channels + units) * 4 * units
        print(f"    {work / rate / seconds['keras_seq']:.0%} of the matrix-multiply rate, {rate / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main(sys.argv[1:] or SHAPES)
