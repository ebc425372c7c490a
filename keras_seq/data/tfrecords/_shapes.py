"""Checks a feature's shape against the sizes that the records have.

A size counts bytes for a raw feature, and values for any other. It is that of one step for a feature list, and
otherwise that of a whole record.
"""

from keras_seq.data.tfrecords._feature import Feature
from keras_seq.data.tfrecords._stats import Places


def check_shape(feature: Feature, may_pad: bool) -> None:
    """Raises unless every record fits the shape. `may_pad` says that the caller gave a pad value."""
    _check_varying_axes(feature)
    if feature.is_raw:
        _check_is_one_string(feature)
    for size, place in _sizes(feature).items():
        if not _fits(feature, size):
            raise _wrong_size(feature, size, place)
    if not feature.has_varying_length:
        _check_fixed_length(feature, may_pad)


def fills_shape(feature: Feature, num_records: int) -> bool:
    """Whether no record needs padding, for a feature that has passed `check_shape`."""
    stats = feature.stats
    has_empty_strings = feature.is_raw and 0 in stats.byte_sizes
    if stats.records < num_records or stats.has_empty_steps or has_empty_strings:
        return False
    lengths = _lengths(feature)
    if len(lengths) != 1 or len(_sizes(feature)) != 1:
        return False
    return feature.has_varying_length or feature.length in lengths


def _sizes(feature: Feature) -> Places:
    """The sizes that occur, other than 0."""
    if feature.is_raw:
        return {size: place for size, place in feature.stats.byte_sizes.items() if size}
    return feature.stats.value_counts


def _step_size(feature: Feature) -> int:
    """The size of one step of the first axis, or of one value if the steps vary."""
    values = feature.values_per_step
    if values is None:
        values = 1
    if feature.is_raw:
        return values * feature.item_bytes
    return values


def _lengths(feature: Feature) -> Places:
    """The lengths that the first axis has in the records."""
    if feature.stats.is_sequence:
        return feature.stats.step_counts
    step_size = _step_size(feature)
    return {size // step_size: place for size, place in _sizes(feature).items()}


def _fits(feature: Feature, size: int) -> bool:
    step_size = _step_size(feature)
    is_whole_steps = step_size > 0 and size % step_size == 0
    if not is_whole_steps:
        return False
    if feature.stats.is_sequence:
        return feature.values_per_step is None or size == step_size
    if feature.has_varying_length:
        return True
    if feature.is_raw:
        # The size of raw bytes is the only check on their dtype, so they are never taken for a short value.
        return size == step_size * feature.length
    return size <= step_size * feature.length


def _check_varying_axes(feature: Feature) -> None:
    has_fixed_steps = feature.values_per_step is not None
    is_valid = has_fixed_steps
    if feature.stats.is_sequence:
        # The steps of a feature list may be vectors of varying length.
        rank = len(feature.shape)
        is_valid = rank == 2 or (rank > 0 and has_fixed_steps)
    if not is_valid:
        raise ValueError(
            f"The shape of {feature.name!r} may have None only as its first axis, and for a feature list it must start "
            f"with the steps. Received: {feature.shape}"
        )


def _check_is_one_string(feature: Feature) -> None:
    counts = feature.stats.value_counts
    most = max(counts, default=0)
    if most > 1:
        raise _misfit(feature, f"raw bytes must be one string, but there are {most}", counts[most])


def _check_fixed_length(feature: Feature, may_pad: bool) -> None:
    lengths = _lengths(feature)
    if not lengths:
        return
    longest = max(lengths)
    if longest > feature.length:
        raise _misfit(feature, f"it has {longest} steps", lengths[longest])
    are_all_equally_short = len(lengths) == 1 and longest < feature.length
    if are_all_equally_short and not may_pad:
        remedy = " So has every other record. If padding is meant, give `pad_value`."
        raise _misfit(feature, f"its first axis has length {longest}", lengths[longest], remedy)


def _wrong_size(feature: Feature, size: int, place: str) -> ValueError:
    unit = "bytes" if feature.is_raw else "values"
    step_size = _step_size(feature)
    if feature.stats.is_sequence:
        return _misfit(feature, f"expected {step_size} {unit} a step, found {size}", place)
    if feature.has_varying_length:
        return _misfit(feature, f"expected a multiple of {step_size} {unit}, found {size}", place)
    remedy = " If its length varies, make the first axis None."
    return _misfit(feature, f"expected {step_size * feature.length} {unit}, found {size}", place, remedy)


def _misfit(feature: Feature, problem: str, place: str, remedy: str = "") -> ValueError:
    return ValueError(
        f"Feature {feature.name!r} does not fit {feature.dtype} {feature.shape}: {problem} in {place}.{remedy}"
    )
