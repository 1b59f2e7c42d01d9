"""Pending requests. Their cost varies a thousandfold, so each batch takes them within a time and an item budget."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from aiokafka import TopicPartition

from model.records.record_types import Request
from model.settings import Placement, Rules, get_field_names, get_list_length
from streams.worker.processing.routing import DecodedFetch, PendingRequest

_TIME_BUDGET_S = 0.05
_ITEM_BUDGET = 80_000  # summed over the requests of one batch, by `_estimate_cost`
_CHUNK_SIZE, _CHUNK_ITEMS = 16, 2000  # requests and items between two checks of the budgets


class RequestQueue:
    """A partition's fetches complete in order, and the partition is paused while any of them is queued."""

    def __init__(
        self, set_paused: Callable[[TopicPartition, bool], None], rules: Rules, placements: Mapping[str, Placement]
    ) -> None:
        self._set_paused, self._rules, self._placements = set_paused, rules, placements
        self._fetches: dict[TopicPartition, deque[DecodedFetch]] = {}
        self._paused: set[TopicPartition] = set()

    def __bool__(self) -> bool:
        return bool(self._fetches)

    def add_fetch(self, fetch: DecodedFetch) -> None:
        self._fetches.setdefault(fetch.tp, deque()).append(fetch)

    def take_chunks(self) -> Iterator[list[PendingRequest]]:
        """Yield chunks of requests round-robin by partition, until the caller has used up the time or item budget."""
        deadline, item_count = time.monotonic() + _TIME_BUDGET_S, 0
        while time.monotonic() < deadline and item_count < _ITEM_BUDGET:
            fetch = next((queued for fetches in self._fetches.values() for queued in fetches if queued.requests), None)
            if fetch is None:
                return
            self._fetches[fetch.tp] = self._fetches.pop(fetch.tp)
            chunk, item_limit = list[PendingRequest](), item_count + _CHUNK_ITEMS
            while fetch.requests and len(chunk) < _CHUNK_SIZE and item_count < item_limit:
                chunk.append(fetch.requests.popleft())
                item_count += self._estimate_cost(chunk[-1].request)
            yield chunk

    def pop_finished_offsets(self) -> dict[TopicPartition, int]:
        """Remove the fetches with no request left, and return the new end offset of each partition that advanced."""
        end_offsets = {}
        for tp, fetches in list(self._fetches.items()):
            while fetches and not fetches[0].requests:
                end_offsets[tp] = fetches.popleft().end
            if not fetches:
                del self._fetches[tp]
        self._update_pauses()
        return end_offsets

    def clear(self) -> None:
        self._fetches.clear()
        self._update_pauses()

    def _estimate_cost(self, request: Request) -> int:
        """In items. A page needs the pages before it, and each returned item field counts as one more item."""
        field_count = len(get_field_names(request, self._placements))
        k = get_list_length(request, self._rules, self._placements)
        return k * ((request.page or 1) + field_count) + len(request.include or ())

    def _update_pauses(self) -> None:
        for tp in self._paused | self._fetches.keys():
            self._set_paused(tp, tp in self._fetches)
        self._paused = set(self._fetches)
