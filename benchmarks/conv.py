"""The default Conv1DLSTM on FordA's shape, beside the same network in stock Keras, PyTorch and ONNX Runtime.

The peers normalise after pooling as ours does. They are handed the whitened channel, and have no padding to mask.
"""

import numpy as np

from benchmarks._peers import compare, keras_peers, keras_steps, onnx_steps, torch_steps

STAGES = [(7, 32), (5, 64)]


def _batch(channels):
    rng = np.random.default_rng(0)
    return rng.standard_normal((64, 500, channels), "float32"), rng.integers(2, size=64)


def with_keras(ours=False, jit_compile="auto", policy="float32"):
    import keras

    import keras_seq as ks

    keras.config.set_dtype_policy(policy)
    if ours:
        model = ks.models.Conv1DLSTM((500, 1), 2)
        assert [tuple(stage) for stage in model.get_config()["conv"][::2]] == STAGES
        model.adapt(_batch(1)[0])
        model.compile()
        return keras_steps(model, _batch(1))
    layers, stack = keras.layers, [keras.Input((500, 2))]
    for size, filters in STAGES:
        stack += [layers.Conv1D(filters, size, padding="same", use_bias=False), layers.MaxPooling1D(4, padding="same")]
        stack += [layers.BatchNormalization(), layers.ReLU()]
    stack += [layers.Dropout(0.3), layers.LSTM(64, return_sequences=True), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([*stack, layers.Dropout(0.3), layers.Dense(2, "softmax")])
    optimizer = keras.optimizers.Adam(2e-3, global_clipnorm=1.0)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=jit_compile)
    return keras_steps(model, _batch(2))


def with_torch(onnx=False):
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            stack, channels = [], 2
            for size, filters in STAGES:
                stack += [nn.Conv1d(channels, filters, size, padding="same", bias=False)]
                stack += [nn.MaxPool1d(4, ceil_mode=True), nn.BatchNorm1d(filters), nn.ReLU()]
                channels = filters
            self.front, self.lstm = nn.Sequential(*stack, nn.Dropout(0.3)), nn.LSTM(channels, 64, batch_first=True)
            self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(64, 2))

        def forward(self, x):
            return self.head(self.lstm(self.front(x.transpose(1, 2)).transpose(1, 2))[0].mean(1))

    def clip(*_):
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)

    network = Network()
    if onnx:
        return onnx_steps(network, _batch(2)[0])
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    optimizer.register_step_pre_hook(clip)
    return torch_steps(network, nn.CrossEntropyLoss(), [optimizer], _batch(2))


if __name__ == "__main__":
    peers = keras_peers("benchmarks.conv")
    peers["ONNX Runtime"] = {**peers["PyTorch"], "onnx": True}
    compare("Conv1DLSTM, batch 64 of 500 x 1", peers)
