"""Loads and caches the registry's schemas. Loading blocks and can fail; decoding uses only the cache."""

import asyncio
import logging
import subprocess
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from model.errors import UserError
from streams.kafka.oauth import get_token_cache
from streams.settings import SchemaRegistrySettings

log = logging.getLogger(__name__)

SCHEMA_TYPES = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}
RETRY_INTERVAL_S = 1
_PREFIX_LENGTHS = {b"\0": 5, b"\1": 17}  # a magic byte, and a 4-byte id or a 16-byte GUID
_SCHEMA_NOT_FOUND = 40403
_REJECTION_TTL_S = 60


class Codec(Protocol):
    def decode_payload(self, payload: bytes) -> Any:
        """Raises only ValueError, whose message has no value from `payload`."""

    def encode_payload(self, value: Any) -> bytes: ...


class RegistryUnavailableError(UserError):
    """The registry gave no definite answer, so nothing can be concluded about a message."""


class _Rejection(NamedTuple):
    cause: str
    expires_at: float


def get_schema_prefix(data: bytes | None) -> bytes | None:
    """The bytes of `data` that identify its schema, or None if it is not in the wire format."""
    length = _PREFIX_LENGTHS.get(data[:1], 0) if data else 0
    return data[:length] if data and 0 < length <= len(data) else None


class SchemaRegistry:
    def __init__(self, settings: SchemaRegistrySettings) -> None:
        self.settings = settings
        self.error: str | None = None  # why `wait_for_schemas` is waiting
        self._codecs: dict[bytes, Codec] = {}
        self._rejections: dict[bytes, _Rejection] = {}

    def find_unloaded_prefixes(self, payloads: Iterable[bytes | None]) -> set[bytes]:
        """The schemas that must be loaded before `payloads` are decoded."""
        now, codecs = time.monotonic(), self._codecs
        return {
            prefix
            for data in payloads
            if data and data[:5] not in codecs and (prefix := get_schema_prefix(data)) and prefix not in codecs
            if prefix not in self._rejections or self._rejections[prefix].expires_at < now
        }

    def decode_message(self, data: bytes) -> Any:
        """Raises ValueError for an invalid message. Its schema must be loaded."""
        if codec := self._codecs.get(data[:5]):
            return codec.decode_payload(data[5:])
        if (prefix := get_schema_prefix(data)) is None:
            raise ValueError("not in the Confluent wire format, which starts with a magic byte and a schema id")
        if codec := self._codecs.get(prefix):
            return codec.decode_payload(data[len(prefix) :])
        raise ValueError(self._rejections[prefix].cause)

    def load_schemas(self, prefixes: Collection[bytes]) -> None:
        """Raises RegistryUnavailableError."""
        if missing := [prefix for prefix in prefixes if self._load_schema(prefix) is not None]:
            time.sleep(RETRY_INTERVAL_S)  # a replica of the registry may not have a new schema yet
            causes = {prefix: cause for prefix in missing if (cause := self._load_schema(prefix))}
            now = time.monotonic()
            # An expired rejection is kept for a while: another thread may be about to decode with it.
            retained = {key: old for key, old in self._rejections.items() if old.expires_at + _REJECTION_TTL_S > now}
            self._rejections = retained | {
                prefix: _Rejection(cause, now + _REJECTION_TTL_S) for prefix, cause in causes.items()
            }

    async def wait_for_schemas(self, prefixes: Collection[bytes]) -> None:
        """`load_schemas`, retried until the registry answers."""
        while True:
            try:
                await asyncio.to_thread(self.load_schemas, prefixes)
            except RegistryUnavailableError as error:
                if self.error is None:
                    log.warning("input is paused: %s", error)
                self.error = str(error)
                await asyncio.sleep(RETRY_INTERVAL_S)
            else:
                if self.error is not None:
                    log.info("the schema registry is available again")
                self.error = None
                return

    def register_schema(self, subject: str, schema_format: str, text: str) -> tuple[bytes, Codec]:
        """Return the schema's prefix and codec. A schema that is already registered needs no write permission."""
        from confluent_kafka.schema_registry import Schema, SchemaRegistryError

        schema = Schema(text, SCHEMA_TYPES[schema_format])
        with self._convert_errors(f"register the subject {subject}"):
            try:
                schema_id = self._client.lookup_schema(subject, schema).schema_id
            except SchemaRegistryError:
                schema_id = self._client.register_schema(subject, schema)
        return b"\0" + schema_id.to_bytes(4), build_codec(SCHEMA_TYPES[schema_format], text, {})

    def _load_schema(self, prefix: bytes) -> str | None:
        """Return why messages with this schema are invalid, or None once it is loaded."""
        from confluent_kafka.schema_registry import SchemaRegistryError

        schema_id = int.from_bytes(prefix[1:]) if prefix[0] == 0 else str(UUID(bytes=prefix[1:]))
        with self._convert_errors(f"load schema {schema_id}"):
            try:
                schema = (self._client.get_schema if prefix[0] == 0 else self._client.get_schema_by_guid)(schema_id)
            except SchemaRegistryError as error:
                if error.http_status_code not in (400, 404, 422):
                    raise
                if error.error_code != _SCHEMA_NOT_FOUND:  # either the id is out of range, or the URL is wrong
                    self._verify_url()
                return "the schema registry has no schema with the message's id"
            references = self._fetch_references(schema, {})
        if _has_encryption_rule(schema):
            return f"schema {schema_id} has an encryption rule, which is not supported"
        try:
            self._codecs[prefix] = build_codec(schema.schema_type or "AVRO", schema.schema_str, references)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RegistryUnavailableError(f"cannot compile schema {schema_id}: {error}") from None
        except Exception as error:  # each library has its own types
            return f"schema {schema_id} is not usable: {str(error).partition('\n')[0][:200]}"
        return None

    def _verify_url(self) -> None:
        """Raise unless the server answers a request for a valid id as a schema registry does."""
        from confluent_kafka.schema_registry import SchemaRegistryError

        try:
            self._client.get_schema(2**31 - 1)
        except SchemaRegistryError as error:
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise

    def _fetch_references(self, schema: Any, references: dict[str, str]) -> dict[str, str]:
        """Add the text of each direct and indirect reference to `references`, in dependency order."""
        for reference in schema.references or ():
            if reference.name not in references:
                referenced = self._client.get_version(reference.subject, reference.version, deleted=True).schema
                self._fetch_references(referenced, references)[reference.name] = referenced.schema_str
        return references

    @contextmanager
    def _convert_errors(self, operation: str) -> Iterator[None]:
        if self.settings.url is None:
            raise UserError(f"cannot {operation}: schema_registry.url is not set")
        try:
            yield
        except Exception as error:  # the client passes on those of HTTP, TLS and JSON, for any response
            cause = str(error).partition("\n")[0][:200] or type(error).__name__
            raise RegistryUnavailableError(
                f"cannot {operation} at the schema registry {self.settings.url}: {cause}"
            ) from None

    @cached_property
    def _client(self) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        return SchemaRegistryClient(_build_client_config(self.settings))


def build_codec(schema_type: str, schema: str, references: Mapping[str, str]) -> Codec:
    """The libraries are imported on first use, so that a worker pays only for the formats that it reads."""
    if schema_type == "PROTOBUF":
        from streams.decoding.registry.protobuf import ProtobufCodec

        return ProtobufCodec(schema, references)
    if schema_type == "JSON":
        from streams.decoding.registry.json_schema import JsonSchemaCodec

        return JsonSchemaCodec(schema, references)
    from streams.decoding.registry.avro import AvroCodec

    return AvroCodec(schema, references)


def _has_encryption_rule(schema: Any) -> bool:
    """Without its key, an encrypted field would be read as if the ciphertext were its value."""
    rule_lists = (getattr(schema.rule_set, name, None) or () for name in ("domain_rules", "encoding_rules"))
    return any(str(rule.type).startswith("ENCRYPT") for rules in rule_lists for rule in rules)


def _build_client_config(settings: SchemaRegistrySettings) -> dict[str, Any]:
    config: dict[str, Any] = {"url": settings.url, "timeout": settings.timeout_s, "max.retries": 0}
    files = {"ca": settings.ca_file, "certificate": settings.cert_file, "key": settings.key_file}
    config |= {f"ssl.{name}.location": str(path) for name, path in files.items() if path}
    if settings.cert_file:  # Without a password, OpenSSL would prompt for one on the terminal.
        config["ssl.key.password"] = settings.key_password.get_secret_value() if settings.key_password else ""
    if settings.password:
        config["basic.auth.user.info"] = f"{settings.username}:{settings.password.get_secret_value()}"
    if settings.token or settings.oauth_token_url:
        config |= {
            "bearer.auth.credentials.source": "CUSTOM",
            "bearer.auth.custom.provider.function": lambda _: _get_bearer_fields(settings),
            "bearer.auth.custom.provider.config": {},
        }
    return config


def _get_bearer_fields(settings: SchemaRegistrySettings) -> dict[str, str]:
    extensions = settings.parse_extensions()
    token = settings.token.get_secret_value() if settings.token else get_token_cache(settings).get_token()
    fields = {"bearer.auth.token": token, "bearer.auth.logical.cluster": extensions.get("logicalCluster", "")}
    if "identityPoolId" in extensions:
        fields["bearer.auth.identity.pool.id"] = extensions["identityPoolId"]
    return fields
