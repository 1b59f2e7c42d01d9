"""The interface that the HTTP server requires of a worker. Every method is called on the worker's event loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

if TYPE_CHECKING:
    from model.artifacts.registry import ModelPointer
    from model.engine import Engine
    from model.mapping.mapper import Mapper
    from model.records.record_types import Recommendation, Request


class UnavailableError(Exception):
    """The request temporarily cannot be served correctly, and the client should retry. The message has the cause."""


class Refusal(msgspec.Struct):
    """A dead letter without its original bytes, which may hold raw coordinates."""

    ts: int
    topic: str
    partition: int
    offset: int
    cause: str


class Status(msgspec.Struct):
    """One worker's counters since its start, and its delay percentiles over the last few seconds (null when idle)."""

    partitions: list[int]
    events: int
    lists: int
    fallbacks: int
    dead_letters: int
    lag: int
    delay_p50_ms: float | None
    delay_p99_ms: float | None
    recent_dead_letters: list[Refusal]


class ModelStatus(msgspec.Struct):
    """`pointer` is what the worker serves. `load_error` is why it differs from the pointer file, or None."""

    pointer: ModelPointer
    load_error: str | None


class Backend(Protocol):
    @property
    def models_directory(self) -> Path:
        """The directory of model bundles."""

    @property
    def mappers(self) -> Mapping[str, Mapper]:
        """The configured sources, by name."""

    def get_liveness_error(self) -> str | None:
        """The failure that requires a restart, or None."""

    def get_readiness_error(self) -> str | None:
        """Why this worker should receive no traffic (no model, recovering, stalled, broker unreachable), or None."""

    def render_metrics(self) -> bytes:
        """The worker's metrics in the Prometheus text format."""

    def get_status(self) -> Status: ...

    def get_model_status(self) -> ModelStatus: ...

    def get_peer_urls(self) -> list[str]:
        """The URLs of the other workers in the group."""

    def get_owner_url(self, user_id: str) -> str | None:
        """The URL of the worker that owns `user_id`, or None for this worker. UnavailableError if there is no owner."""

    def get_engine(self, user_id: str | None = None) -> Engine:
        """The engine that serves `user_id` (live or challenger), else the live one. UnavailableError if not loaded.

        It has the worker's placements and current campaigns.
        """

    def get_profile_row(self, user_id: str) -> bytes | None:
        """The user's stored row, or None. UnavailableError unless the partition is assigned, restored and leased."""

    def recommend(self, request: Request) -> Recommendation:
        """The requests topic's response to `request`, unpublished. UnavailableError as for `get_profile_row`."""

    async def publish_records(self, stream: str, records: Sequence[Any]) -> None:
        """Publish decoded `records` to the topic of `stream`. UnavailableError unless the broker acknowledges them."""

    def count_skipped_records(self, record_count: int) -> None:
        """Add to the metric of records that a source skipped."""
