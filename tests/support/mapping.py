"""Applies one source's settings to one message."""

from types import SimpleNamespace

from model.mapping.mapper import Mapper, build_message
from model.mapping.settings import SourceSettings
from streams.decoding.sources import SourceSet
from streams.settings import SchemaRegistrySettings

NOW_MS = 1_750_000_000_000


def map_value(settings, value, **metadata):
    return Mapper("test", SourceSettings(**settings)).map_message(build_message(value, **metadata), NOW_MS)


def map_records(settings, value, **metadata):
    result = map_value(settings, value, **metadata)
    assert not result.causes
    return result.records


def build_kafka_message(value, key=None, headers=(), timestamp=NOW_MS, topic="source"):
    return SimpleNamespace(
        topic=topic, partition=0, offset=0, key=key, value=value, headers=headers, timestamp=timestamp
    )


def decode_message(settings, value, key=None, headers=(), timestamp=NOW_MS, **registry_settings):
    """Decode bytes as a worker does."""
    sources = {"test": SourceSettings(topic="source", **settings)}
    source_set = SourceSet(sources, None, SchemaRegistrySettings(timeout_s=60, **registry_settings))
    decoder = source_set.build_decoders(["source"])["source"]
    message = build_kafka_message(value, key, headers, timestamp)
    decoder.load_schemas([message])
    return decoder.decode_message(message, NOW_MS)
