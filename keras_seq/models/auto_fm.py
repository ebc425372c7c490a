"""A factorisation machine that finds out which interactions matter."""

import keras

from keras_seq.models._base.clicks import ClickModel


@keras.saving.register_keras_serializable("keras_seq")
class AutoFM(ClickModel):
    """Predicts a click from categorical fields, and closes the gates of interactions that do not help.

        logit = b + sum_i w[x_i] + sum_{i<j} gate_ij * BN(<v[x_i], v[x_j]>)
                  + sum_{i<j<k} gate_ijk * BN(sum_d u[x_i]_d u[x_j]_d u[x_k]_d)

    Args:
        field_sizes: A `FieldEncoder`'s `fields_`. Or a dict from each field's name to its number of ids, or a list. An
            id outside its field counts as 0, and data in which most of a field's ids are outside is refused.
        embedding_dim: Length of the vectors `v` and `u`.
        order: 2 for all pairs, or 3 for all triples as well, of which there may be 50,000.
        interactions: Instead of all: tuples of two or three field names, or the table from `interactions()`.
        search: Whether `GRDA` trains the gates, which lets them close. If not, one optimizer trains everything.
        gated: If False, this is the plain factorisation machine, and there is no search.
        l2: Penalty on the squares of the rows that an example looks up, logged as `penalty`. For one that holds
            rare ids back, see `LazyAdam`'s `table_l2`.
        smoothness: Penalty on the differences between a number's neighbouring knots, as in `FieldEmbedding`.
        logits: Whether to leave out the sigmoid.

    Each argument is also an attribute, except that `interactions` is the method that lists them.

    Shapes:
        `(batch, columns)` encoded rows to `(batch, 1)` probabilities. Labels are 0 or 1, or rates between.

    Example:

    >>> import numpy as np
    >>> search = AutoFM({"site": 20, "hour": 24, "device": 3})
    >>> search.compile()
    >>> history = search.fit(np.random.randint(0, 3, (64, 3)), np.arange(64) % 2, verbose=0)
    >>> len(search.interactions()), len(search.pruned(keep=1 / 3).interactions())
    (3, 1)

    Reference:
        Liu et al., "AutoFIS: Automatic Feature Interaction Selection in Factorization Models", KDD 2020.
    """
