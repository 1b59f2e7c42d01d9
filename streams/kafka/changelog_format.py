"""The changelog's control records, which share the topic with the profile rows."""

from collections.abc import Iterable

import msgspec

from model.errors import UserError

FORMAT = 2
# A profile's key is the user id in UTF-8, in which this byte never occurs.
RESERVED_PREFIX = b"\xff"
# A partition's first record. Its random value distinguishes a recreated topic from the previous one.
ORIGIN_KEY = RESERVED_PREFIX + b"origin"
EPOCH_KEY = RESERVED_PREFIX + b"epoch"
LEASE_KEY = RESERVED_PREFIX + b"term"
# Ids of users whose row may record a list that never reached the recommendations topic.
UNCONFIRMED_KEY = RESERVED_PREFIX + b"unconfirmed"
# Precedes a key of the feeds topic. The value is a profile row with no entries, which records that key's last list.
FEED_ROW_PREFIX = RESERVED_PREFIX + b"feed:"


class EpochRecord(msgspec.Struct):
    """A new owner's first record. `nonce` distinguishes it from that of another worker that chose the same `epoch`."""

    producer_id: int
    epoch: int
    nonce: str


class LeaseRecord(msgspec.Struct):
    """The state that a partition's owner persists for the next owner."""

    format: int
    partitions: int  # the changelog's partition count
    sequence_limit: int  # upper bound of the sequence numbers assigned so far
    feed_partition_counts: list[int] = []  # every partition count that the recommendations topic has had
    heartbeat_s: float = 0  # the Unix time of the last heartbeat
    placements: list[str] = []  # every placement that has had a pushed feed
    placement_partition_counts: list[int] = []  # every partition count that the feeds topic has had since the first

    def get_partition_counts(self, stream: str) -> list[int]:
        """Return every partition count under which a list may have been published on `stream`."""
        return self.placement_partition_counts if stream == "feeds" else self.feed_partition_counts

    def add_placements(self, placements: Iterable[str], partition_counts: Iterable[int]) -> None:
        self.placements = sorted({*self.placements, *placements})
        if self.placements:
            self.placement_partition_counts = sorted({*self.placement_partition_counts, *partition_counts})


def decode_lease_record(value: bytes, topic: str) -> LeaseRecord:
    """Format 1 lacks only the fields that have defaults."""
    if (format_version := msgspec.json.decode(value)["format"]) > FORMAT:
        raise UserError(f"{topic} has format {format_version}, and this Tripcast reads formats up to {FORMAT}")
    return msgspec.json.decode(value, type=LeaseRecord)


def collect_feed_partition_counts(lease_record: LeaseRecord | None, current_count: int) -> list[int]:
    """Return every partition count under which a list may have been published, including `current_count`."""
    if lease_record is None:
        return [current_count]
    # Format 1 did not record them, but created both topics with one count.
    return sorted(
        {*(lease_record.feed_partition_counts or [min(lease_record.partitions, current_count)]), current_count}
    )
