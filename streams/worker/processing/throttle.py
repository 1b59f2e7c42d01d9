"""Enforces a minimum interval between two lists for one user.

The state is in memory only. A crash loses no list, because input offsets are not committed past a batch that still has
a held list.
"""

import heapq
from collections import OrderedDict

MAX_TRACKED_USERS = 200_000  # above this, a list is published before min_interval_s has elapsed


class OutputThrottle:
    def __init__(self, min_interval_s: float) -> None:
        self._min_interval_s = min_interval_s
        self._sent_at: OrderedDict[str, float] = OrderedDict()
        # By user id: the number of the batch that first held a list, and the pending action.
        self._held: OrderedDict[str, tuple[int, int]] = OrderedDict()
        self._due_heap: list[tuple[float, str]] = []

    @property
    def oldest_held_batch(self) -> int | None:
        return next((batch_number for batch_number, _ in self._held.values()), None)

    def has_due_users(self, now: float) -> bool:
        return bool(self._due_heap) and (self._due_heap[0][0] <= now or len(self._due_heap) > MAX_TRACKED_USERS)

    def admit_user(self, user_id: str, action: int, batch_number: int, now: float) -> bool:
        """Return whether the list may be published now. If not, `release_users` later returns the highest `action`."""
        if user_id in self._held:
            first_batch_number, held_action = self._held[user_id]
            self._held[user_id] = first_batch_number, max(action, held_action)
            return False
        due_at = self._sent_at.get(user_id, -self._min_interval_s) + self._min_interval_s
        if due_at <= now:
            self._record_send(user_id, now)
            return True
        self._held[user_id] = batch_number, action
        heapq.heappush(self._due_heap, (due_at, user_id))
        return False

    def release_users(self, now: float, limit: int, drain: bool = False) -> dict[str, int]:
        """Return up to `limit` held users that are due, with their actions. With `drain`, every user is due."""
        released: dict[str, int] = {}
        while len(released) < limit and (self.has_due_users(now) or (drain and self._due_heap)):
            user_id = heapq.heappop(self._due_heap)[1]
            released[user_id] = self._held.pop(user_id)[1]
            self._record_send(user_id, now)
        return released

    def _record_send(self, user_id: str, now: float) -> None:
        self._sent_at[user_id] = now
        self._sent_at.move_to_end(user_id)
        if len(self._sent_at) > MAX_TRACKED_USERS:
            self._sent_at.popitem(last=False)
