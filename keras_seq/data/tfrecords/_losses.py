"""Reports damaged and missing records: at once as an error, or with `on_corrupt="skip"` as warnings at the end."""

from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords import _manifest as manifest
from keras_seq.data.tfrecords._manifest import ShardSize
from keras_seq.data.tfrecords._shard import Shard


class LossReport:
    """Collects what could not be read. Unless `skip` is set, the first loss raises."""

    def __init__(self, skip: bool) -> None:
        self.skip = skip
        self.warnings: list[str] = []
        #: For each shard, its first damage, with the records lost in the whole shard.
        self._damage: dict[Shard, frames.Damage] = {}

    def add(self, message: str) -> None:
        if not self.skip:
            raise ValueError(f'{message} Pass on_corrupt="skip" to read what is intact.')
        self.warnings.append(message)

    def add_damage(self, shard: Shard, damage: frames.Damage) -> None:
        """Notes a damaged record. `close_shard` sums up all those of a shard in one warning."""
        if not self.skip:
            self.add(f"{shard.path} has a damaged record at {shard.describe_offset(damage.offset)}: {damage.problem}.")
        earlier = self._damage.get(shard)
        if earlier is not None:
            first = min(earlier, damage)
            damage = first._replace(lost=earlier.lost + damage.lost)
        self._damage[shard] = damage

    def close_shard(self, shard: Shard, found: ShardSize, expected: ShardSize | None) -> None:
        """Compares the intact records of a shard with what its manifest, if any, says, and reports the losses."""
        if expected is not None:
            _check_is_same_shard(shard, found, expected)
        damage = self._damage.get(shard)
        if damage is not None:
            self.warnings.append(_describe_skipped(shard, damage, found, expected))
        elif expected is not None and found.records < expected.records:
            end = found.payload_bytes + found.records * frames.FRAME_BYTES
            self.add(
                f"{shard.path} is cut short at {shard.describe_offset(end)}: {expected.records - found.records} of "
                f"the {expected.records} records that {manifest.NAME} lists are missing."
            )


def _check_is_same_shard(shard: Shard, found: ShardSize, expected: ShardSize) -> None:
    """Raises at a difference from the manifest that lost records cannot explain."""
    has_lost_records = found.records < expected.records and found.payload_bytes <= expected.payload_bytes
    if found != expected and not has_lost_records:
        raise ValueError(
            f"{shard.path} is not the shard that {manifest.NAME} describes. Expected {expected.records} records of "
            f"{expected.payload_bytes} bytes in all, found {found.records} of {found.payload_bytes}."
        )


def _describe_skipped(shard: Shard, damage: frames.Damage, found: ShardSize, expected: ShardSize | None) -> str:
    if expected is None:
        skipped = f"{_damaged_records(damage.lost)} or more"
    else:
        skipped = _damaged_records(expected.records - found.records)
    return (
        f"{shard.path}: skipped {skipped}, and kept {found.records}. The first damage is at "
        f"{shard.describe_offset(damage.offset)}: {damage.problem}."
    )


def _damaged_records(count: int) -> str:
    if count == 1:
        return "1 damaged record"
    return f"{count} damaged records"
