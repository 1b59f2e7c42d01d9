"""The catalogue as a fold of item records, shared by the worker, the archive and the file reader.

The result depends on the set of records alone: each carries its arrival, so the fold is commutative and
idempotent. Dated records are ordered by `ts`, and undated ones by arrival. Between the latest of each, the later
arrival wins, but an undated withdrawal is superseded only by a record that is dated after it.
"""

from collections.abc import Iterable, Iterator
from copy import copy

from model.records.record_types import Arrival, Item

FILE_PARTITION = -1  # a file's rows arrive in their order, at time 0, and so before everything from a topic


class ItemFold:
    def __init__(self, records: Iterable[Item] = ()) -> None:
        self._versions: dict[str, tuple[Item, ...]] = {}
        for record in records:
            self.add_record(record)

    def __iter__(self) -> Iterator[str]:
        return iter(self._versions)

    def add_record(self, record: Item) -> tuple[Item, ...]:
        """Add `record`, which must have an `arrival`. Returns the superseded records, which may include `record`."""
        versions = self.get_versions(record.item_id)
        if any(other.arrival == record.arrival for other in versions):
            return ()
        if any(_supersedes(other, record) for other in versions):
            return (record,)
        superseded = tuple(other for other in versions if _supersedes(record, other))
        self._versions[record.item_id] = (*(other for other in versions if other not in superseded), record)
        return superseded

    def remove_record(self, record: Item) -> None:
        """Remove one of `get_versions`. Add its replacement before the next `get_item`."""
        self._versions[record.item_id] = tuple(other for other in self._versions[record.item_id] if other is not record)

    def get_versions(self, item_id: str) -> tuple[Item, ...]:
        """The records of `item_id` that are not superseded, and so can still determine it. Usually there is one."""
        return self._versions.get(item_id, ())

    def get_item(self, item_id: str) -> Item:
        """The resolved state of `item_id`, without an `arrival`."""
        return resolve_versions(self._versions[item_id])


def resolve_versions(versions: tuple[Item, ...]) -> Item:
    """`ItemFold.get_item`, from the result of `get_versions`."""
    dated, undated = (
        max(
            (version for version in versions if (version.ts is None) == is_undated),
            key=_get_tie_breaker,
            default=None,
        )
        for is_undated in (False, True)
    )
    winner = _resolve_conflict(dated, undated) if dated and undated else dated or undated
    assert winner is not None
    item = copy(winner)
    item.arrival = None
    return item


def assign_file_arrivals(records: Iterable[Item]) -> list[Item]:
    """Copies of `records`, in which a missing `arrival` is derived from the row number."""
    items = list(map(copy, records))
    for row_number, item in enumerate(items):
        item.arrival = item.arrival or Arrival(0, FILE_PARTITION, row_number)
    return items


def _get_arrival(record: Item) -> Arrival:
    assert record.arrival is not None
    return record.arrival


def _arrived_later(record: Item, other: Item) -> bool:
    """Records on two partitions in one millisecond have no order."""
    first, second = _get_arrival(record), _get_arrival(other)
    if first.timestamp != second.timestamp:
        return first.timestamp > second.timestamp
    return first.partition == second.partition and first.offset > second.offset


def _supersedes(record: Item, other: Item) -> bool:
    if record.ts == other.ts:
        return _arrived_later(record, other)
    return record.ts is not None and other.ts is not None and record.ts > other.ts


def _get_tie_breaker(record: Item) -> tuple[bool, int]:
    """A withdrawal wins a tie: recommending a withdrawn item is worse than omitting an available one."""
    return record.available is False, _get_arrival(record).partition


def _resolve_conflict(dated: Item, undated: Item) -> Item:
    if undated.available is False:
        # In whole seconds, because that is how many producers write `ts`.
        is_newer = (dated.ts or 0) // 1000 >= _get_arrival(undated).timestamp // 1000
        return dated if is_newer and _arrived_later(dated, undated) else undated
    if _arrived_later(undated, dated):
        return undated
    return dated if _arrived_later(dated, undated) or dated.available is False else undated
