"""Samples the sources' topics, and reports what each message maps to. It joins no group and commits nothing."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from kafka import KafkaConsumer
from kafka.consumer.fetcher import ConsumerRecord

from model.mapping.mapper import Mapper
from model.mapping.paths import FieldChain
from model.records.codec import encode_record
from model.records.coordinates import redact_text
from model.records.record_types import InvalidRecordError
from streams.decoding.sources import SourceSet, TopicDecoder
from streams.kafka.clients import Cluster
from streams.kafka.reading import get_offset_range, read_offset_range
from streams.tools.tail import escape_control_characters

_MAX_SOURCE_LENGTH = 1000
_MAX_LISTED_NAMES = 40
_MAX_FIELD_DEPTH = 4


@dataclass
class SourceReport:
    """What one source makes of a sample of one topic."""

    mapper: Mapper
    topic: str
    example_count: int
    message_count: int = 0
    record_count: int = 0
    skipped_count: int = 0
    cause_counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: {"mapped": [], "skipped": [], "refused": []})
    ignored_fields: set[str] = field(default_factory=set)
    fields_with_values: set[str] = field(default_factory=set)

    def add_message(self, decoder: TopicDecoder, message: ConsumerRecord) -> None:
        self.message_count += 1
        try:
            parsed = decoder.parse_message(message)
        except InvalidRecordError as error:
            self.cause_counts[str(error)] += 1
            self._add_example("refused", message, f"{len(message.value or b''):,} bytes", [str(error)])
            return
        result = self.mapper.map_message(parsed, time.time_ns() // 1_000_000)
        causes = [cause.partition(": ")[2] for cause in result.causes]
        self.record_count += len(result.records)
        self.skipped_count += result.skipped_count
        self.cause_counts.update(causes)
        source = _format_source(parsed)
        self._add_example("mapped", message, source, [encode_record(record).decode() for record in result.records])
        self._add_example("refused", message, source, causes)
        self._add_example(
            "skipped", message, source, [f"{result.skipped_count} by a condition"] * (result.skipped_count > 0)
        )
        if result.records:
            self._add_fields(parsed)

    def format_lines(self) -> Iterator[str]:
        counts = f"{self.record_count:,} records, {self.skipped_count:,} skipped, {self.cause_counts.total():,} refused"
        yield f"{self.mapper.name}: {self.topic} -> {self.mapper.stream}; {self.message_count:,} messages, {counts}"
        for examples in self.examples.values():
            yield from examples
        if names := sorted(self.ignored_fields):
            suffix = f", and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
            yield escape_control_characters(f"  ignored: {', '.join(names[:_MAX_LISTED_NAMES])}{suffix}")
        if self.record_count and (names := sorted(self.mapper.paths.keys() - self.fields_with_values - {"attributes"})):
            yield f"  no value in any record: {', '.join(names)}"
        for cause, count in self.cause_counts.most_common(10):
            yield escape_control_characters(f"  refused {count:,}: {cause}")

    def _add_example(self, outcome: str, message: ConsumerRecord, source: str, results: list[str]) -> None:
        if results and len(self.examples[outcome]) < self.example_count:
            lines = [f"  source   partition {message.partition} offset {message.offset}: {source}"]
            lines += [f"  {outcome:8} {result}" for result in results[:10]]
            self.examples[outcome].append("\n".join(map(escape_control_characters, lines)))

    def _add_fields(self, parsed: dict[str, Any]) -> None:
        for row in self.mapper.map_rows(parsed):
            if isinstance(row, dict):
                self.fields_with_values.update(name for name, value in row.items() if value is not None)
        unwrapped, is_deletion = self.mapper.unwrap_message(parsed)
        if is_deletion:
            self.fields_with_values.update(self.mapper.paths)
            return
        scopes = [("value", unwrapped["value"]), *(("element", item) for item in self.mapper.list_elements(unwrapped))]
        for scope, source_object in scopes:
            if isinstance(source_object, dict):
                implicit_chains = {(scope, name) for name in self.mapper.list_implicit_names(scope, source_object)}
                self.ignored_fields.update(
                    _find_unread_fields((scope,), source_object, self.mapper.field_chains | implicit_chains)
                )


def check_sources(
    cluster: Cluster, sources: SourceSet, names: list[str], sample_size: int, example_count: int
) -> Iterator[SourceReport | str]:
    """Yield a report for each source in `names` and each of its topics, or a note for a source that reads none."""
    with cluster.open_consumer() as consumer:
        topic_names = consumer.topics()
        sources.build_decoders(topic_names)  # raises what a worker would
        for name in names:
            mapper = sources.mappers[name]
            topics = sources.match_topics(name, topic_names)
            if not topics:
                pattern = mapper.settings.pattern
                yield f"{name}: no topic matches {pattern}" if pattern else f"{name}: has no topic or pattern"
            for topic in topics:
                decoder, report = (
                    TopicDecoder(topic, [mapper], sources.registry),
                    SourceReport(mapper, topic, example_count),
                )
                for messages in _read_sample(consumer, topic, sample_size):
                    decoder.load_schemas(messages)
                    for message in messages:
                        report.add_message(decoder, message)
                yield report


def _read_sample(consumer: KafkaConsumer, topic: str, sample_size: int) -> Iterator[list[ConsumerRecord]]:
    """The newest `sample_size` offsets of each partition."""
    start_offsets, end_offsets = get_offset_range(consumer, topic)
    sample_offsets = {tp: max(start, end_offsets[tp] - sample_size) for tp, start in start_offsets.items()}
    return read_offset_range(consumer, sample_offsets, end_offsets)


def _format_source(parsed: dict[str, Any]) -> str:
    parts = {name: parsed[name] for name in ("key", "headers") if parsed[name] is not None} | {"value": parsed["value"]}
    try:
        text = redact_text(msgspec.json.encode(parts).decode())
    except RecursionError:
        return "(nested too deeply to show)"
    return text if len(text) <= _MAX_SOURCE_LENGTH else f"{text[:_MAX_SOURCE_LENGTH]}..."


def _find_unread_fields(chain: FieldChain, value: Any, read_chains: set[FieldChain]) -> Iterator[str]:
    if chain in read_chains or value is None:
        return
    has_read_member = len(chain) == 1 or any(other[: len(chain)] == chain for other in read_chains)
    if has_read_member and isinstance(value, dict) and len(chain) <= _MAX_FIELD_DEPTH:
        for name, member in value.items():
            yield from _find_unread_fields((*chain, name), member, read_chains)
    elif not has_read_member:
        yield ".".join(chain)
