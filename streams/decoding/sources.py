"""Decodes producers' own topics: parses each message once, and applies every source that reads its topic."""

import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from model.errors import UserError
from model.mapping.mapper import Mapper, MappingResult, build_message
from model.mapping.settings import REGISTRY_FORMATS, Sources
from model.mapping.text_formats import build_text_parser, parse_key
from model.records.aliases import ENTITY_ID_FIELDS
from model.records.record_types import InvalidRecordError, Item
from streams.decoding.messages import set_arrival
from streams.decoding.registry.client import SchemaRegistry, get_schema_prefix
from streams.settings import ALL_STREAMS, SchemaRegistrySettings, TopicSettings

# Since Confluent Platform 8, a serializer can put a message's prefix into a header instead.
_VALUE_PREFIX_HEADER, _KEY_PREFIX_HEADER = "__value_schema_id", "__key_schema_id"
_PARTITION_BITS = 20


class TopicDecoder:
    """Takes the messages of either Kafka client. Load `find_unloaded_prefixes` before decoding them."""

    def __init__(self, topic: str, mappers: Sequence[Mapper], registry: SchemaRegistry) -> None:
        self.mappers, self._registry = mappers, registry
        self.streams = {mapper.stream for mapper in mappers}
        settings = mappers[0].settings
        self._uses_registry = settings.format in REGISTRY_FORMATS
        self._parse_value = registry.decode_message if self._uses_registry else build_text_parser(settings)
        self._reads_headers = any("headers" in mapper.roots for mapper in mappers)
        self._reads_key = any("key" in mapper.roots for mapper in mappers)
        self._has_deletions = not self.streams.isdisjoint(ENTITY_ID_FIELDS)
        # Offsets order the item records of one partition, so two topics must not share a partition number.
        self._partition_base = (zlib.crc32(topic.encode()) + 1) << _PARTITION_BITS

    def find_unloaded_prefixes(self, messages: Sequence[Any]) -> set[bytes]:
        if not self._uses_registry:
            return set()
        payloads = [
            _prepend_prefix(message, _VALUE_PREFIX_HEADER, message.value) if message.headers else message.value
            for message in messages
            if message.value is not None
        ]
        if self._reads_key or self._has_deletions:
            payloads += [self._get_key_payload(message) for message in messages if message.key is not None]
        return self._registry.find_unloaded_prefixes(payloads)

    def load_schemas(self, messages: Sequence[Any]) -> None:
        """Blocks, and raises RegistryUnavailableError."""
        self._registry.load_schemas(self.find_unloaded_prefixes(messages))

    def decode_message(self, message: Any, now_ms: int) -> MappingResult:
        result = MappingResult()
        try:
            parsed = self.parse_message(message)
        except InvalidRecordError as error:
            result.causes.append(f"source {self.mappers[0].name}: {error}")
            return result
        for mapper in self.mappers:
            mapper.map_message(parsed, now_ms, result)
        if "items" in self.streams:
            self._set_arrivals(result, message, now_ms)
        return result

    def parse_message(self, message: Any) -> dict[str, Any]:
        """The document that the mappers take. Raises InvalidRecordError."""
        value, key, headers = message.value, None, None
        try:
            if value is not None:
                if self._uses_registry and message.headers:
                    value = _prepend_prefix(message, _VALUE_PREFIX_HEADER, value)
                if (value := self._parse_value(value)) is None:
                    raise ValueError("the value is null, which is neither a record nor a tombstone")
            if message.key is not None and (self._reads_key or self._has_deletions):
                key = self._parse_key(message, is_required=self._reads_key or value is None)
            if self._reads_headers:
                headers = {name: _decode_header(data) for name, data in message.headers}
        except ValueError as error:
            raise InvalidRecordError(str(error)) from None
        timestamp = message.timestamp if (message.timestamp or 0) > 0 else None
        return build_message(value, key, headers, timestamp, message.topic)

    def _parse_key(self, message: Any, is_required: bool) -> Any:
        try:
            if self._uses_registry and get_schema_prefix(key := self._get_key_payload(message)):
                return self._registry.decode_message(key)
            return parse_key(message.key)
        except ValueError as error:
            if is_required:
                raise ValueError(f"cannot read the key: {error}") from None
            return None

    @staticmethod
    def _get_key_payload(message: Any) -> bytes:
        return _prepend_prefix(message, _KEY_PREFIX_HEADER, message.key)

    def _set_arrivals(self, result: MappingResult, message: Any, now_ms: int) -> None:
        """One arrival identifies one version of an item, so only its last record in a message is kept."""
        items = {record.item_id: record for record in result.records if type(record) is Item}
        result.records = [record for record in result.records if type(record) is not Item]
        try:
            result.records += [set_arrival(item, message, now_ms, self._partition_base) for item in items.values()]
        except InvalidRecordError as error:
            result.causes.append(str(error))


class SourceSet:
    """The configured sources, and the topics that they read."""

    def __init__(
        self,
        sources: Sources | None = None,
        topics: TopicSettings | None = None,
        registry_settings: SchemaRegistrySettings | None = None,
    ) -> None:
        self.mappers = {name: Mapper(name, settings) for name, settings in (sources or {}).items()}
        self.registry = SchemaRegistry(registry_settings or SchemaRegistrySettings())
        self.has_patterns = any(mapper.settings.pattern for mapper in self.mappers.values())
        self._own_topics = set(map((topics or TopicSettings()).get_name, ALL_STREAMS))
        for name, settings in (sources or {}).items():
            if settings.topic in self._own_topics:
                raise UserError(
                    f"sources.{name}.topic is {settings.topic}, which is also one of Tripcast's own topics;"
                    " give that stream another topic in [topics]"
                )
            if settings.format in REGISTRY_FORMATS and not self.registry.settings.url:
                raise UserError(f"sources.{name}.format is {settings.format}, which needs schema_registry.url")

    def list_named_topics(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (mapper.settings.topic for mapper in self.mappers.values()))))

    def match_topics(self, name: str, topic_names: Iterable[str]) -> list[str]:
        """Those of `topic_names` that the source `name` reads. A pattern matches neither Kafka's topics nor ours."""
        settings = self.mappers[name].settings
        if settings.pattern is None:
            return [topic for topic in topic_names if topic == settings.topic]
        candidates = (topic for topic in topic_names if topic not in self._own_topics and not topic.startswith("__"))
        return sorted(topic for topic in candidates if re.fullmatch(settings.pattern, topic))

    def build_decoders(self, topic_names: Collection[str], stream: str | None = None) -> dict[str, TopicDecoder]:
        """A decoder for each of the cluster's `topic_names` that a source reads; with `stream`, only its sources."""
        mappers_by_topic: dict[str, list[Mapper]] = {}
        for name, mapper in self.mappers.items():
            if mapper.settings.topic and mapper.settings.topic not in topic_names:
                raise UserError(
                    f"sources.{name}.topic is {mapper.settings.topic}, which is missing or needs the Read permission"
                )
            for topic in self.match_topics(name, topic_names) if stream in (None, mapper.stream) else ():
                mappers_by_topic.setdefault(topic, []).append(mapper)
        for topic, (first, *others) in mappers_by_topic.items():
            for other in others:
                if _get_encoding(other) != _get_encoding(first):
                    raise UserError(f"sources {first.name} and {other.name} read {topic} in different formats")
        return {topic: TopicDecoder(topic, mappers, self.registry) for topic, mappers in mappers_by_topic.items()}


def _get_encoding(mapper: Mapper) -> tuple[object, ...]:
    return mapper.settings.format, mapper.settings.columns, mapper.settings.delimiter


def _prepend_prefix(message: Any, header_name: str, data: bytes) -> bytes:
    return (dict(message.headers).get(header_name) or b"") + data


def _decode_header(data: bytes | None) -> str | bytes | None:
    """A binary header stays bytes, which is rejected only if a field reads it."""
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return data
