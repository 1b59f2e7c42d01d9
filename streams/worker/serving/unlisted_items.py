"""For a site with no item records: the ids of items that travel events name and the model does not know.

A profile holds only the hash of an item id, so the ids are kept on the catalogue topic until a model has them.
"""

from collections.abc import Iterable
from itertools import islice

from streams.decoding.messages import UNLISTED_KEY_PREFIX
from streams.kafka.record_batches import Message

MAX_UNLISTED_ITEMS = 100_000


class UnlistedItems:
    def __init__(self) -> None:
        self.item_ids: set[str] = set()
        self._pending: dict[str, bytes | None] = {}  # the value to write for each id; None is a tombstone

    def add_ids(self, item_ids: Iterable[str]) -> list[str]:
        """Queue the writes of those `item_ids` that are new and fit, and return them."""
        new_ids = list(islice(set(item_ids) - self.item_ids, max(MAX_UNLISTED_ITEMS - len(self.item_ids), 0)))
        self.item_ids.update(new_ids)
        self._pending |= dict.fromkeys(new_ids, b"{}")
        return new_ids

    def apply_message(self, key: bytes, value: bytes | None) -> list[str]:
        """Apply a message of the catalogue topic, and return the id that it adds, if any."""
        item_id = key.removeprefix(UNLISTED_KEY_PREFIX).decode(errors="replace")
        if value is None:
            self.item_ids.discard(item_id)
            return []
        self.item_ids.add(item_id)
        return [item_id]

    def remove_ids(self, item_ids: Iterable[str]) -> None:
        """Queue a tombstone for each of `item_ids`."""
        self._pending |= dict.fromkeys(item_ids)

    def get_pending_messages(self, limit: int) -> list[Message]:
        return [
            (UNLISTED_KEY_PREFIX + item_id.encode(), value) for item_id, value in islice(self._pending.items(), limit)
        ]

    def mark_saved(self, messages: list[Message]) -> None:
        for key, _ in messages:
            del self._pending[(key or b"").removeprefix(UNLISTED_KEY_PREFIX).decode()]
