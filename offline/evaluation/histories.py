"""Users' event histories up to given times, as the sparse matrices that the baselines take."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from model.profiles import entry_format
from model.profiles.attributes import is_attribute_hash
from model.profiles.entry_format import DAY_MS
from model.records.geo import truncate_cell
from offline.data.event_log import EventLog

CELL_LENGTHS = (1, 2, 3, 4, 5)


class EventTable:
    """A log with a column index for every travel item, product, category, attribute and cell of each length.

    The travel items come first, in catalogue order. `blocks` maps a name to each range of columns.
    """

    def __init__(self, log: EventLog) -> None:
        travel_events, self.item_count = log.travel_events, len(log.catalogue)
        self.blocks = {"trips": slice(0, self.item_count)}
        self.column_count = self.item_count
        user_blocks, time_blocks, column_blocks = (
            [travel_events.user_index],
            [travel_events.ts],
            [travel_events.item_index],
        )
        entry_user_indices, kinds, entry_times, payloads = (
            log.entry_user_indices,
            log.entry_kinds,
            log.entry_times,
            log.entries[:, 1],
        )

        def add_block(name: str, mask: np.ndarray, values: np.ndarray) -> None:
            is_known = values != 0
            distinct, value_indices = np.unique(values[is_known], return_inverse=True)
            user_blocks.append(entry_user_indices[mask][is_known])
            time_blocks.append(entry_times[mask][is_known])
            column_blocks.append(self.column_count + value_indices)
            self.blocks[name] = slice(self.column_count, self.column_count + len(distinct))
            self.column_count += len(distinct)

        is_shopping, is_location = kinds == entry_format.SHOP, kinds == entry_format.CELL
        is_attribute = is_attribute_hash(log.entries[:, 0])
        add_block("products", is_shopping, entry_format.get_product_hash(payloads[is_shopping]))
        add_block("categories", is_shopping, entry_format.get_category_hash(payloads[is_shopping]))
        add_block("attributes", is_attribute, payloads[is_attribute])
        cells, cell_indices = np.unique(payloads[is_location], return_inverse=True)
        for length in CELL_LENGTHS:
            regions = np.array([truncate_cell(cell, length) for cell in cells], np.int64)
            add_block(f"cells{length}", is_location, regions[cell_indices])

        user_index = np.concatenate(user_blocks)
        order = np.argsort(user_index, kind="stable")
        self.ts, self.column_index = np.concatenate(time_blocks)[order], np.concatenate(column_blocks)[order]
        self.user_starts = np.searchsorted(user_index[order], np.arange(len(log.user_ids) + 1))

    def build_histories(self, user_indices: np.ndarray, times: np.ndarray) -> Histories:
        """Row `i` holds the events of `user_indices[i]` up to and including `times[i]`."""
        event_counts = self.user_starts[user_indices + 1] - self.user_starts[user_indices]
        row_index = np.repeat(np.arange(len(user_indices)), event_counts)
        event_index = (
            np.arange(len(row_index))
            + (self.user_starts[user_indices] - (np.cumsum(event_counts) - event_counts))[row_index]
        )
        age_ms = times[row_index] - self.ts[event_index]
        is_past = age_ms >= 0
        return Histories(
            row_index[is_past],
            self.column_index[event_index[is_past]],
            age_ms[is_past] / DAY_MS,
            (len(user_indices), self.column_count),
            self.blocks,
        )

    def build_training_histories(self, ts: int) -> Histories:
        """Every user's events before `ts`, on which a baseline is fitted."""
        user_indices = np.arange(len(self.user_starts) - 1)
        return self.build_histories(user_indices, np.full(len(user_indices), ts - 1))


@dataclass(frozen=True)
class Histories:
    """A sparse matrix in coordinate form, with one `row_index`, `column_index` and `age_days` per event."""

    row_index: np.ndarray
    column_index: np.ndarray
    age_days: np.ndarray
    shape: tuple[int, int]
    blocks: dict[str, slice]

    def count_events(self, block: str | None = None, half_life_days: float = math.inf) -> sparse.csr_array:
        """Time-decayed event counts of shape [rows, columns of `block`], or all columns if `block` is None."""
        columns = self.blocks[block] if block else slice(0, self.shape[1])
        in_block = (self.column_index >= columns.start) & (self.column_index < columns.stop)
        weights = np.maximum(0.5 ** (self.age_days[in_block] / half_life_days), np.finfo(float).tiny)
        coordinates = (self.row_index[in_block], self.column_index[in_block] - columns.start)
        return sparse.csr_array((weights, coordinates), shape=(self.shape[0], columns.stop - columns.start))
