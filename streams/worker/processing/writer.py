"""Routes a batch's messages to their partitions, and writes them: to the broker first, then the rows to the table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aiokafka import TopicPartition

from model.records.codec import encode_record
from model.records.record_types import DeadLetter
from streams.kafka.changelog_format import LEASE_KEY
from streams.kafka.record_batches import Message
from streams.settings import TopicSettings
from streams.worker.processing.batch import Batch, BatchContext
from streams.worker.processing.forwarding import MessageSource
from streams.worker.processing.routing import build_dead_letter
from streams.worker.state.changelog import LeaseLostError
from streams.worker.state.producer import BatchProducer, PartitionBatch


@dataclass
class BatchWriter:
    context: BatchContext
    producer: BatchProducer
    topics: TopicSettings

    def route_feed(self, batch: Batch) -> list[PartitionBatch]:
        """A placement's item fields can exceed any size limit. Such a list is replaced with a tombstone."""
        max_record_bytes = self.producer.get_max_record_bytes(self.topics.get_name("feeds"))
        for messages in batch.feed_messages["feeds"].values():
            for index, (key, value) in enumerate(messages):
                if len(key or b"") + len(value or b"") > max_record_bytes:
                    messages[index] = key, None
                    batch.oversized_count += 1
        return [
            PartitionBatch(
                TopicPartition(self.topics.get_name(stream), target_partition),
                messages,
                self.context.leases[table_partition].fencing_token,
            )
            for stream, messages_by_partitions in batch.feed_messages.items()
            for (table_partition, target_partition), messages in messages_by_partitions.items()
        ]

    def route_messages(
        self, stream: str, messages: Iterable[tuple[int, Message, MessageSource]], dead_letters: list[DeadLetter]
    ) -> list[PartitionBatch]:
        """Unfenced, since duplicates are harmless. A message above its topic's size limit goes to `dead_letters`."""
        topic = self.topics.get_name(stream)
        max_record_bytes, by_partition = self.producer.get_max_record_bytes(topic), defaultdict(list)
        for partition, (key, value), source in messages:
            if (size := len(key or b"") + len(value or b"")) <= max_record_bytes:
                by_partition[partition].append((key, value))
            else:
                cause = f"it needs a record of {size:,} bytes on {topic}, which exceeds that topic's max.message.bytes"
                dead_letters.append(build_dead_letter(source, cause, None))
        return [PartitionBatch(TopicPartition(topic, partition), routed) for partition, routed in by_partition.items()]

    def route_dead_letters(self, dead_letters: Iterable[DeadLetter]) -> list[PartitionBatch]:
        topic = self.topics.get_name("dead-letter")
        max_record_bytes, by_partition = self.producer.get_max_record_bytes(topic), defaultdict(list)
        for dead_letter in dead_letters:
            if (
                excess_bytes := len(encoded := encode_record(dead_letter)) - max_record_bytes
            ) > 0 and dead_letter.value:
                # base64 encodes 3 bytes as 4 characters.
                dead_letter.value = dead_letter.value[: -(excess_bytes * 3 // 4 + 3)]
                encoded = encode_record(dead_letter)
            by_partition[dead_letter.partition % self.context.partition_counts["dead-letter"]].append((None, encoded))
        return [PartitionBatch(TopicPartition(topic, partition), routed) for partition, routed in by_partition.items()]

    async def write_batch(self, batch: Batch, output_batches: Sequence[PartitionBatch]) -> None:
        """Send the batch's rows with `output_batches`, and store the rows once the broker has acknowledged them all."""
        leases = self.context.leases
        for partition, lease in leases.items():
            if encoded_record := lease.reserve_sequences():
                batch.changes_by_partition[partition][LEASE_KEY] = encoded_record
        changelog_batches = []
        for partition, changes in batch.changes_by_partition.items():
            changelog_batches.append(
                PartitionBatch(leases[partition].tp, list(changes.items()), leases[partition].fencing_token)
            )
            leases[partition].offset += len(changes)
        await self._send_batches(changelog_batches, output_batches)
        for partition, changes in batch.changes_by_partition.items():
            self.context.table.write_changes(partition, changes.items(), leases[partition].offset)

    async def _send_batches(
        self, changelog_batches: list[PartitionBatch], output_batches: Sequence[PartitionBatch]
    ) -> None:
        end_offsets = await self.producer.send_batches([*changelog_batches, *output_batches])
        for (tp, _, _), end_offset in zip(changelog_batches, end_offsets, strict=False):
            if end_offset != self.context.leases[tp.partition].offset:
                raise LeaseLostError(f"another producer has written to partition {tp.partition} of {tp.topic}")
