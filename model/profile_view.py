"""A profile row in readable form, for the API and the dashboard."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from model.context.catalogue import Catalogue
from model.profiles import attributes, deletion, entry_format, profile_rows
from model.records import geo
from model.records.record_types import SHOP_ACTIONS, TRAVEL_ACTIONS


class Seen(Struct):
    """One event that a profile holds. `id` is the item, cell or shopping category, where the model knows its name."""

    kind: str
    id: str | None
    action: str | None
    ts: int
    token: int


class Description(Struct):
    cell: str | None
    cluster: int
    model: str
    events: list[Seen]


def decode_events(entries: np.ndarray, catalogue: Catalogue | None, category_names: Mapping[int, str]) -> list[Seen]:
    """The events in `entries`, newest first. Review words and attributes are omitted: only hashes are stored."""
    events = []
    for head, payload in entries.tolist():
        kind, ts, detail = entry_format.get_kind(head), entry_format.get_timestamp(head), entry_format.get_detail(head)
        if kind == entry_format.SHOP:
            category = category_names.get(entry_format.get_category_hash(payload))
            events.append(Seen("shop", category, SHOP_ACTIONS[detail], ts, entry_format.get_product_hash(payload)))
        elif kind == entry_format.CELL:
            events.append(Seen("location", geo.decode_cell(payload), None, ts, payload))
        elif kind not in (entry_format.WORDS, entry_format.ATTRIBUTE):
            key = entry_format.get_item_key(payload)
            item_id = item.item_id if catalogue and (item := catalogue.find_item_by_key(key)) else None
            if kind == entry_format.REVIEW:
                events.append(Seen("review", item_id, f"rated {entry_format.get_rating(head):g}", ts, key))
            else:
                events.append(Seen("travel", item_id, TRAVEL_ACTIONS[detail], ts, key))
    return sorted(events, key=lambda event: -event.ts)


def describe_stored_row(
    profile_row: bytes, catalogue: Catalogue | None, category_names: Mapping[int, str]
) -> dict[str, Any]:
    """The full content of `profile_row`, for a data access request. Times are Unix milliseconds."""
    profile_row = profile_rows.migrate_row(profile_row)
    words, entries = np.frombuffer(profile_row, np.int64), profile_rows.get_entries(profile_row)
    deletion_state = profile_rows.get_deletion_state(profile_row)
    list_offset, is_deleted = profile_rows.get_list_offset(words[0]), deletion.has_deletion(deletion_state)
    listed_keys = words[list_offset + 1 : list_offset + profile_rows.get_list_size(words[0])].tolist()
    listed_items = [catalogue.find_item_by_key(key) if catalogue else None for key in listed_keys]
    is_hashed = (entry_format.get_kind(entries[:, 0]) == entry_format.WORDS) | attributes.is_attribute_hash(
        entries[:, 0]
    )
    return {
        "events": decode_events(entries, catalogue, category_names),
        "hashed_entries": [
            {
                "kind": entry_format.ENTRY_KINDS[entry_format.get_kind(head)].name,
                "ts": entry_format.get_timestamp(head),
                "hash": f"{payload:x}",
            }
            for head, payload in entries[is_hashed].tolist()
        ],
        "attribute_numbers": attributes.get_attribute_numbers(entries).tolist(),
        "cell": geo.decode_cell(int(words[2]) & 0xFFFFFFFF) or None,
        "cluster": int(words[2]) >> 32,
        "embedding": words[profile_rows.HEADER_WORDS : list_offset].view(np.float32).tolist(),
        "last_list": [
            item.item_id if item else f"{key:x}" for item, key in zip(listed_items, listed_keys, strict=True)
        ],
        "last_changed": int(profile_rows.get_write_time(words[0])) * 1000,
        "deleted": int(entry_format.get_timestamp(deletion_state[0, 0])) if is_deleted else None,
        "ahead_timestamps": entry_format.get_timestamp(deletion_state[int(is_deleted) :, 0]).tolist(),
    }
