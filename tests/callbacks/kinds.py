"""Kinds of data and of model, as other people write them. Each is made anew by a call, after the seed is set."""

import keras
import numpy as np
from keras import layers, ops

import keras_seq as ks

BACKEND = keras.backend.backend()
RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 3, 2)).astype("float32")
X[::3, 2] = 0
Y = (X.sum(axis=(1, 2)) > 0).astype("float32")[:, None]
BATCH = 4
STEPS = 5


# Kinds of data. Each returns arguments for `fit`.


def loader():
    data = ks.data.array_dataset(X, Y, batch_size=BATCH, shuffle=True)
    return {"x": data.map(lambda x, y: (x * 2, y)), "shuffle": False}


def arrays():
    return {"x": X, "y": Y, "batch_size": BATCH}


def _examples():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y))


def pipeline():
    import tensorflow as tf

    shards = tf.data.Dataset.range(2).shuffle(2).interleave(lambda i: _examples().shard(2, i), cycle_length=2)
    return {"x": shards.cache().shuffle(8).batch(BATCH, drop_remainder=True).prefetch(2), "shuffle": False}


def endless_pipeline():
    data = _examples().shuffle(20).repeat().batch(BATCH, drop_remainder=True).prefetch(2)
    return {"x": data, "shuffle": False, "steps_per_epoch": STEPS - 1}


def random_map():
    import tensorflow as tf

    data = _examples().shuffle(20).batch(BATCH, drop_remainder=True)
    return {"x": data.map(lambda x, y: (x * tf.random.uniform(()), y)), "shuffle": False}


class Batches(keras.utils.PyDataset):
    """Shuffles with NumPy's global generator, and counts the batches that are `read`."""

    def __init__(self, **options):
        super().__init__(**options)
        self.rows = np.arange(len(X))
        self.read = 0

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        self.read += 1
        rows = self.rows[index * BATCH : (index + 1) * BATCH]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.rows)


def py_dataset():
    return {"x": Batches()}


def data_loader():
    import torch

    torch.manual_seed(0)  # Keras seeds PyTorch only on that backend.
    examples = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    return {"x": torch.utils.data.DataLoader(examples, BATCH, shuffle=True), "shuffle": False}


def generator():
    def batches():
        while True:
            rows = np.random.randint(len(X), size=BATCH)
            yield X[rows], Y[rows]

    return {"x": batches(), "shuffle": False, "steps_per_epoch": STEPS}


DATA = [loader, arrays, pipeline, endless_pipeline, random_map, py_dataset, data_loader, generator]


# Kinds of model. Each returns a compiled model and the callbacks that go with it.


def _stack(*hidden, optimizer=None):
    """A compiled binary classifier with these hidden layers."""
    model = keras.Sequential([keras.Input(X.shape[1:], BATCH), *hidden, layers.Dense(1, "sigmoid")])
    model.compile(optimizer or keras.optimizers.SGD(0.05, momentum=0.5), "binary_crossentropy")
    return model


def normalised():
    scaling = layers.Normalization()
    scaling.build((None, 3, 2))
    scaling.set_weights([X.mean(axis=(0, 1)), X.var(axis=(0, 1)), np.array(0)])
    scaling.finalize_state()
    return _stack(scaling, layers.Flatten(), layers.BatchNormalization(), layers.Dropout(0.3)), []


def stateful():
    return _stack(layers.SimpleRNN(2, stateful=True, unroll=True)), []


def masked():
    return _stack(layers.Masking(), layers.Dense(2), layers.GlobalAveragePooling1D()), []


def averaged():
    optimizer = keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.8)
    return _stack(layers.Flatten(), optimizer=optimizer), [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)]


class TwoHeads(keras.Model):
    """Has two outputs and no `get_config` that works, and makes its weights in its first step."""

    def __init__(self, body):
        super().__init__()
        self.body = body
        self.first = layers.Dense(1, "sigmoid")
        self.second = layers.Dense(1)

    def build(self, shape):
        shape = self.body.compute_output_shape(shape)
        self.first.build(shape)
        self.second.build(shape)

    def call(self, x):
        return {"class": self.first(self.body(x)), "size": self.second(self.body(x))}

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return ops.mean(ops.binary_crossentropy(y, y_pred["class"]) + ops.square(y_pred["size"] - y))


def two_heads():
    model = TwoHeads(layers.Flatten())
    model.compile("sgd")
    return model, []


class Adversaries(keras.Model):
    """Has a `train_step`, two optimizers of its own, and no `call`."""

    def __init__(self):
        super().__init__()
        self.forger = keras.Sequential([keras.Input((2,)), layers.Dense(6), layers.Reshape((3, 2))])
        self.critic = keras.Sequential([keras.Input((3, 2)), layers.Flatten(), layers.Dense(1)])
        self.seeds = keras.random.SeedGenerator(1)
        self.built = True

    def compile(self):
        super().compile()
        self.forger_optimizer = keras.optimizers.SGD(0.02, 0.5)
        self.critic_optimizer = keras.optimizers.SGD(0.04, 0.5)

    def _improve(self, part, optimizer, loss):
        """Makes one step on the weights of `part`, down the function `loss`, and returns the loss before it."""
        if BACKEND == "tensorflow":
            import tensorflow as tf

            with tf.GradientTape() as tape:
                value = loss()
            optimizer.apply(tape.gradient(value, part.trainable_weights), part.trainable_weights)
        else:
            import torch

            value = loss()
            gradients = torch.autograd.grad(value, [weight.value for weight in part.trainable_weights])
            with torch.no_grad():
                optimizer.apply(list(gradients), part.trainable_weights)
        return value

    def train_step(self, batch):
        noise = keras.random.normal((BATCH, 2), seed=self.seeds)

        def verdict(x, sign):
            return ops.mean(ops.softplus(sign * self.critic(x)))

        def critic_loss():
            return verdict(self.forger(noise), 1) + verdict(batch[0], -1)

        def forger_loss():
            return verdict(self.forger(noise), -1)

        return {
            "critic_loss": self._improve(self.critic, self.critic_optimizer, critic_loss),
            "forger_loss": self._improve(self.forger, self.forger_optimizer, forger_loss),
        }


def adversaries():
    model = Adversaries()
    model.compile()
    return model, []


def torch_module():
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.3))
    return _stack(layers.Flatten(), layers.TorchModuleWrapper(module, output_shape=(BATCH, 3))), []


#: JAX's `train_step` is a pure function of one optimizer's variables, so a GAN cannot be written in this way there.
MODELS = [normalised, stateful, masked, averaged, two_heads]
MODELS += {"tensorflow": [adversaries], "jax": [], "torch": [adversaries, torch_module]}[BACKEND]


def train(make_data, make_model, *extra, epochs=3, **options):
    """Seeds, makes the model and the data, and trains with the `extra` callbacks. Returns the model."""
    keras.utils.set_random_seed(0)
    model, callbacks = make_model()
    data = make_data()
    if make_model is not adversaries:
        options.setdefault("validation_data", (X[:8], Y[:8]))
        options.setdefault("validation_batch_size", BATCH)
    callbacks = [ks.callbacks.LearningRateDecay(0.9), *callbacks, *extra]
    model.fit(**{**options, **data}, epochs=epochs, verbose=0, callbacks=callbacks)
    return model


def outcome(model):
    """All that must be the same, bit for bit."""
    optimizers = [value for value in vars(model).values() if isinstance(value, keras.Optimizer)]
    tensors = [*model.variables, *(variable for optimizer in optimizers for variable in optimizer.variables)]
    if BACKEND == "torch":
        tensors += model.buffers()
    return [ops.convert_to_numpy(each).tolist() for each in tensors], model.history.epoch, model.history.history
