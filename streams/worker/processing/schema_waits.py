"""Pauses a partition while a schema of its next messages is loaded. Other partitions continue."""

import asyncio

from aiokafka import TopicPartition

from streams.decoding.registry.client import SchemaRegistry
from streams.worker.adapter import BatchConsumer, Fetch


class SchemaWaits:
    def __init__(self, consumer: BatchConsumer, registry: SchemaRegistry) -> None:
        self._consumer, self._registry = consumer, registry
        self._prefixes: dict[TopicPartition, set[bytes]] = {}
        self._has_waits = asyncio.Event()

    def defer_fetch(self, fetch: Fetch, prefixes: set[bytes]) -> None:
        """Discard `fetch`, and fetch it again once the schemas with `prefixes` are loaded."""
        self._consumer.resume_from_offset(fetch.tp, fetch.start)
        self._consumer.set_paused(fetch.tp, True)
        self._prefixes[fetch.tp] = prefixes
        self._has_waits.set()

    async def run(self) -> None:
        while await self._has_waits.wait():
            self._has_waits.clear()
            prefixes_by_partition, self._prefixes = self._prefixes, {}
            await self._registry.wait_for_schemas(set().union(*prefixes_by_partition.values()))
            for tp in prefixes_by_partition:
                self._consumer.set_paused(tp, False)
