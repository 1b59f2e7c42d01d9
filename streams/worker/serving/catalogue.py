"""Keeps the catalogues and campaigns in sync with their topics, and protects the effective versions from compaction."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import batched, islice
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from model.context.catalogue import Catalogue
from model.records.codec import encode_record
from model.records.item_fold import ItemFold, resolve_versions
from model.records.record_types import InvalidRecordError, Item
from streams.decoding.messages import UNLISTED_KEY_PREFIX, build_catalogue_key, decode_catalogue_record, decode_item
from streams.decoding.registry.client import SchemaRegistry
from streams.decoding.sources import TopicDecoder
from streams.kafka.record_batches import Message
from streams.settings import TopicSettings
from streams.worker.kafka_adapter import ConsumerRecord
from streams.worker.serving.campaigns import CampaignState
from streams.worker.serving.unlisted_items import UnlistedItems
from streams.worker.state.producer import BatchProducer, PartitionBatch

log = logging.getLogger(__name__)

_CHUNK_SIZE = 500  # records or items between two yields to the event loop
_BACKGROUND_CHUNK_SIZE = 2_000
_RETRY_INTERVAL_S = 2
_SAVE_INTERVAL_S = 0.25

type BackgroundRunner = Callable[[Callable[[], Any]], Awaitable[Any]]


def _apply_versions(catalogue: Catalogue, versions: list[tuple[Item, ...]]) -> None:
    catalogue.upsert_items(map(resolve_versions, versions))


def _find_trained_ids(catalogues: list[Catalogue], item_ids: Iterable[str]) -> list[str]:
    return [item_id for item_id in item_ids if all(catalogue.is_trained(item_id) for catalogue in catalogues)]


class CatalogueFollower:
    """Every worker reads the whole items, item source, catalogue and campaigns topics.

    If `is_writer()`, it writes the copies on the last two.
    """

    def __init__(
        self,
        topics: TopicSettings,
        connection: dict[str, Any],
        producer: BatchProducer,
        is_writer: Callable[[], bool],
        registry: SchemaRegistry,
    ) -> None:
        self.source_decoders: Mapping[str, TopicDecoder] = {}  # by topic; replace it to follow more topics
        self._registry = registry
        self.caught_up = asyncio.Event()
        self.withdrawal_count = self.item_change_count = 0
        self.read_error: str | None = None  # the read error that delays catching up
        self._items_topic, self._catalogue_tp = (
            topics.get_name("items"),
            TopicPartition(topics.get_name("catalogue"), 0),
        )
        self.campaigns, self._campaigns_tp = CampaignState(), TopicPartition(topics.get_name("campaigns"), 0)
        self._connection, self._producer, self._is_writer = connection, producer, is_writer
        self._consumer: AIOKafkaConsumer | None = None
        self._fold, self._unlisted = ItemFold(), UnlistedItems()
        self._catalogues: list[Catalogue] = []
        self._missed_ids: dict[str, None] | None = None  # the items that change while a catalogue is being prepared
        self._saved_keys: set[bytes] = set()
        self._unsaved_records: dict[bytes, Item] = {}
        self._obsolete_keys: dict[bytes, None] = {}
        self._mapped_keys: set[bytes] = set()  # of the versions that this worker has read from a source topic

    async def run(self) -> None:
        save_task = asyncio.create_task(self._save_periodically())
        follow_task = asyncio.create_task(self._follow_with_retries())
        try:
            await asyncio.gather(save_task, follow_task)
        finally:
            save_task.cancel()
            follow_task.cancel()
            await asyncio.gather(save_task, follow_task, return_exceptions=True)

    async def attach_catalogue(
        self, catalogue: Catalogue, warm_up: Callable[[], None], run_in_background: BackgroundRunner
    ) -> None:
        """Return once `catalogue` has every record read so far. It receives later ones until it is detached.

        Until it is attached, only `run_in_background` uses it: to apply the records, and then to call `warm_up`.
        """
        self._missed_ids = missed_ids = dict[str, None]()
        try:
            for item_ids in batched(list(self._fold), _BACKGROUND_CHUNK_SIZE, strict=False):
                versions = list(map(self._fold.get_versions, item_ids))
                await run_in_background(partial(_apply_versions, catalogue, versions))
            unlisted_ids = self._unlisted.item_ids.copy()
            for item_ids in batched(unlisted_ids, _BACKGROUND_CHUNK_SIZE, strict=False):
                await run_in_background(partial(catalogue.add_unlisted_items, item_ids))
            await run_in_background(warm_up)
        finally:
            self._missed_ids = None
        self._catalogues.append(catalogue)
        for item_ids in batched(missed_ids, _CHUNK_SIZE, strict=False):
            catalogue.upsert_items(map(self._fold.get_item, item_ids))
            await asyncio.sleep(0)
        for item_ids in batched(self._unlisted.item_ids - unlisted_ids, _CHUNK_SIZE, strict=False):
            catalogue.add_unlisted_items(item_ids)
            await asyncio.sleep(0)
        await self.caught_up.wait()

    async def detach_catalogue(self, catalogue: Catalogue, run_in_background: BackgroundRunner) -> None:
        self._catalogues.remove(catalogue)
        if self._catalogues and self._is_writer():
            for item_ids in batched(list(self._unlisted.item_ids), _BACKGROUND_CHUNK_SIZE, strict=False):
                trained_ids = await run_in_background(partial(_find_trained_ids, self._catalogues, item_ids))
                self._unlisted.remove_ids(trained_ids)

    def add_unlisted_items(self, item_ids: Iterable[str]) -> None:
        """Add ids from travel events to every catalogue at once, and to the catalogue topic in the background."""
        new_ids = self._unlisted.add_ids(item_ids)
        for catalogue in self._catalogues:
            catalogue.add_unlisted_items(new_ids)

    def get_fetch_age_s(self) -> float:
        """Return the seconds since the last fetch response. This consumer fetches continuously, even when idle."""
        poll_timestamps_ms = (
            map(self._consumer.last_poll_timestamp, self._consumer.assignment()) if self._consumer else ()
        )
        return time.time() - max(filter(None, poll_timestamps_ms), default=0) / 1000

    async def _follow_with_retries(self) -> None:
        while True:
            try:
                await self._follow_topics()
            except TopicAuthorizationFailedError:
                raise
            except KafkaError as error:
                self.read_error = f"cannot read the items and campaigns topics: {error}"
                log.warning("%s", self.read_error)
                await asyncio.sleep(_RETRY_INTERVAL_S)

    async def _follow_topics(self) -> None:
        """Return when `source_decoders` is replaced. The fold is idempotent, so the topics can be read again."""
        decoders = self.source_decoders
        consumer = AIOKafkaConsumer(
            self._items_topic,
            self._catalogue_tp.topic,
            self._campaigns_tp.topic,
            *decoders,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            metadata_max_age_ms=30_000,
            **self._connection,
        )
        try:
            await consumer.start()
            self._consumer = consumer
            end_offsets = await consumer.end_offsets(consumer.assignment())
            while decoders is self.source_decoders:
                if not self.caught_up.is_set() and all(
                    [await consumer.position(tp) >= end for tp, end in end_offsets.items()]
                ):
                    self.caught_up.set()
                fetched = await consumer.getmany(timeout_ms=500, max_records=_CHUNK_SIZE)
                for tp, messages in fetched.items():
                    while tp.topic in decoders and (prefixes := decoders[tp.topic].find_unloaded_prefixes(messages)):
                        await self._registry.wait_for_schemas(prefixes)
                self._apply_messages([message for messages in fetched.values() for message in messages])
                await asyncio.sleep(0)
        finally:
            self._consumer = None
            await asyncio.shield(consumer.stop())

    def _apply_messages(self, messages: list[ConsumerRecord]) -> None:
        now_ms, changed_ids = time.time_ns() // 1_000_000, dict[str, None]()
        unlisted_ids: list[str] = []
        for message in messages:
            if message.topic == self._catalogue_tp.topic and (message.key or b"").startswith(UNLISTED_KEY_PREFIX):
                unlisted_ids += self._unlisted.apply_message(message.key, message.value)
                continue
            with contextlib.suppress(InvalidRecordError):  # the topic's agent sends it to the dead-letter topic
                if message.topic == self._campaigns_tp.topic:
                    self.campaigns.apply_message(message, now_ms)
                    continue
                for record in self._decode_message(message, now_ms):
                    if self.source_decoders:
                        self._reconcile_mappings(record, message.topic in self.source_decoders)
                    if self._add_record(record):
                        changed_ids[record.item_id] = None
        if self._missed_ids is not None:
            self._missed_ids |= changed_ids
        items = [self._fold.get_item(item_id) for item_id in changed_ids]
        for catalogue in self._catalogues:
            catalogue.upsert_items(items)
            catalogue.add_unlisted_items(unlisted_ids)
        self.withdrawal_count += sum(item.available is False for item in items)
        self.item_change_count += len(items)

    def _decode_message(self, message: ConsumerRecord, now_ms: int) -> Iterator[Item]:
        if message.topic == self._items_topic:
            yield decode_item(message, now_ms)
        elif message.topic != self._catalogue_tp.topic:
            yield from self.source_decoders[message.topic].decode_message(message, now_ms).records
        elif message.value is None:
            self._saved_keys.discard(message.key)
            self._obsolete_keys.pop(message.key, None)
        else:
            self._saved_keys.add(message.key)
            self._unsaved_records.pop(message.key, None)
            yield decode_catalogue_record(message.value, now_ms)

    def _reconcile_mappings(self, record: Item, is_mapped: bool) -> None:
        """The catalogue topic may hold what an earlier mapping made of a message. The current mapping replaces that."""
        key = build_catalogue_key(record)
        for version in self._fold.get_versions(record.item_id):
            if version.arrival == record.arrival and version != record:
                if is_mapped or key not in self._mapped_keys:
                    self._fold.remove_record(version)
                if is_mapped or key in self._mapped_keys:
                    self._unsaved_records[key] = record if is_mapped else version
        if is_mapped:
            self._mapped_keys.add(key)

    def _add_record(self, record: Item) -> bool:
        """Fold in `record`, and queue the catalogue topic's writes and deletions. Return whether the fold changed."""
        versions = self._fold.get_versions(record.item_id)
        superseded = self._fold.add_record(record)
        is_new = self._fold.get_versions(record.item_id) is not versions
        if is_new and (key := build_catalogue_key(record)) not in self._saved_keys:
            self._unsaved_records[key] = record
        for key in map(build_catalogue_key, superseded):
            self._unsaved_records.pop(key, None)
            self._mapped_keys.discard(key)
            if key in self._saved_keys:
                self._obsolete_keys[key] = None
        return is_new

    async def _save_periodically(self) -> None:
        await self.caught_up.wait()
        while True:
            await asyncio.sleep(_SAVE_INTERVAL_S)
            try:
                while self._is_writer() and (self._unsaved_records or self._obsolete_keys):
                    await self._save_chunk()
                while messages := self._unlisted.get_pending_messages(_CHUNK_SIZE):
                    await self._producer.send_batches([PartitionBatch(self._catalogue_tp, messages)])
                    self._unlisted.mark_saved(messages)
                while self._is_writer() and (messages := self.campaigns.get_pending_messages(_CHUNK_SIZE)):
                    await self._producer.send_batches([PartitionBatch(self._campaigns_tp, messages)])
                    self.campaigns.mark_saved(messages)
            except TopicAuthorizationFailedError:
                raise
            except KafkaError as error:
                log.warning("writing copies of items or campaigns failed, and will be retried: %s", error)

    async def _save_chunk(self) -> None:
        """A record is deleted only after the one that supersedes it is on the topic."""
        messages: list[Message] = [
            (key, encode_record(item)) for key, item in islice(self._unsaved_records.items(), _CHUNK_SIZE)
        ]
        if len(messages) < _CHUNK_SIZE:
            messages += [(key, None) for key in islice(self._obsolete_keys, _CHUNK_SIZE)]
        await self._producer.send_batches([PartitionBatch(self._catalogue_tp, messages)])
        for key, value in messages:
            (self._obsolete_keys if value is None else self._unsaved_records).pop(key or b"", None)
