"""A search step of AutoFM and AutoDeepFM: 24 fields, 645,000 Zipf-distributed ids, 40 dimensions, batch 2000."""

import itertools
import sys

import numpy as np

from benchmarks._peers import compare, keras_peers, keras_steps, torch_steps

FIELDS, DIM, BATCH, HIDDEN = 24, 40, 2000, [700] * 5


def field_sizes(ids):
    """As in real logs, a few fields hold most of the ids."""
    shares = 1.6 ** np.arange(FIELDS)
    return (4 + shares / shares.sum() * (ids - 4 * FIELDS)).round().astype(int).tolist()


def batches(sizes, offsets=0):
    rng = np.random.default_rng(0)
    for _ in range(8):
        ids = (rng.zipf(1.1, (BATCH, FIELDS)) - 1) % sizes + offsets
        yield ids.astype("int32"), rng.integers(2, size=(BATCH, 1)).astype("float32")


def with_keras(ours=False, jit_compile="auto", policy="float32", deep=False, order=2, ids=645_000, keep=None):
    import keras
    from keras import layers, ops

    import keras_seq as ks

    keras.config.set_dtype_policy(policy)
    sizes = field_sizes(ids)
    if ours:
        options = {"hidden_units": HIDDEN} if deep else {}
        model = (ks.models.AutoDeepFM if deep else ks.models.AutoFM)(sizes, DIM, order, **options)
        if keep:
            for layer in model.layers[-order + 1 :]:
                layer.gates.assign(np.random.default_rng(0).random(layer.gates.shape))
            model = model.pruned(keep)
        model.compile(ks.optimizers.LazyAdam(0.003))  # With no penalty and no average, like its peers.
        return keras_steps(model, *batches(sizes))
    x = keras.Input((FIELDS,), dtype="int32")
    logit = ops.sum(layers.Embedding(sum(sizes), 1)(x), axis=1)
    for size in range(2, order + 1):
        vectors = layers.Embedding(sum(sizes), DIM)(x)
        first, *others = (
            ops.take(vectors, side, 1) for side in np.array([*itertools.combinations(range(FIELDS), size)]).T
        )
        for other in others:
            first = first * other
        logit += layers.Dense(1)(layers.BatchNormalization(center=False, scale=False)(ops.sum(first, axis=-1)))
    if deep:
        hidden = layers.Flatten()(vectors)
        for width in HIDDEN:
            hidden = layers.ReLU()(layers.BatchNormalization()(layers.Dense(width, use_bias=False)(hidden)))
        logit += layers.Dense(1)(hidden)
    model = keras.Model(x, layers.Activation("sigmoid")(logit))
    model.compile("adam", "binary_crossentropy", jit_compile=jit_compile)
    return keras_steps(model, *batches(sizes, np.cumsum(sizes) - sizes))


def with_torch(deep=False):
    """A Gram matrix and SparseAdam. Plain SGD stands in for GRDA, and it computes no metric."""
    import torch
    from torch import nn

    sizes = field_sizes(645_000)
    first, second = torch.triu_indices(FIELDS, FIELDS, 1)

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleList(nn.Embedding(sum(sizes), width, sparse=True) for width in (1, DIM))
            self.norm, self.gates = nn.BatchNorm1d(len(first), affine=False), nn.Linear(len(first), 1)
            stack = []
            for before, width in itertools.pairwise([FIELDS * DIM, *HIDDEN] if deep else []):
                stack += [nn.Linear(before, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(inplace=True)]
            self.deep = nn.Sequential(*stack, nn.Linear(HIDDEN[-1], 1))

        def forward(self, x):
            linear, vectors = (table(x) for table in self.tables)
            pairs = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, first * FIELDS + second)
            return linear.sum(1) + self.gates(self.norm(pairs)) + (self.deep(vectors.flatten(1)) if deep else 0)

    network = Network()
    optimizers = [
        torch.optim.SparseAdam(network.tables.parameters()),
        torch.optim.SGD(network.gates.parameters()),
        torch.optim.Adam(network.deep.parameters(), fused=True),
    ]
    return torch_steps(network, nn.BCEWithLogitsLoss(), optimizers, *batches(sizes, np.cumsum(sizes) - sizes))


def main(parts):
    peers = keras_peers("benchmarks.clicks")
    ours, plain = peers["keras_seq"], peers["stock Keras"]
    tables = {
        "pairs": {
            **peers,
            "keras_seq, 10x the ids": {**ours, "ids": 6_450_000},
            "keras_seq, pruned to 30%": {**ours, "keep": 0.3},
        },
        "triples": {
            "keras_seq": {**ours, "order": 3},
            "stock Keras": {**plain, "order": 3},
            "keras_seq, pruned to 5%": {**ours, "order": 3, "keep": 0.05},
        },
        "deep": keras_peers("benchmarks.clicks", deep=True),
    }
    for part in parts or tables:
        compare(f"Click model: {part}", tables[part], rounds=5)


if __name__ == "__main__":
    main(sys.argv[1:])
