"""The settings sections `kafka`, `schema_registry`, `topics`, `worker`, `http` and `archive`."""

import ipaddress
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, FilePath, SecretStr, field_validator, model_validator

from model.errors import UserError

USER_INPUT_STREAMS = ("behaviour", "location", "travel", "reviews", "users", "requests")
BROADCAST_STREAMS = ("items", "campaigns")  # every worker reads all of their partitions
INPUT_STREAMS = (*USER_INPUT_STREAMS, *BROADCAST_STREAMS)
FEED_STREAMS = ("recommendations", "feeds")  # the default feed, and the placements' pushed feeds
LIST_STREAMS = (*FEED_STREAMS, "responses")
OUTPUT_STREAMS = (*LIST_STREAMS, "dead-letter")
INTERNAL_STREAMS = ("changelog", "forwarded", "catalogue")
ALL_STREAMS = (*INPUT_STREAMS, *OUTPUT_STREAMS, *INTERNAL_STREAMS)


class OAuthSettings(BaseModel):
    """OAuth 2.0 client credentials."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    oauth_token_url: str | None = Field(None, pattern=r"^https?://[^@\s]+$", description="OAuth token endpoint.")
    oauth_client_id: str | None = Field(None, description="OAuth client id.")
    oauth_client_secret: SecretStr | None = Field(None, description="OAuth client secret.")
    oauth_scope: str | None = Field(None, description="OAuth scopes, separated by spaces.")
    oauth_extensions: str | None = Field(
        None, pattern=r"^[A-Za-z]+=[!-+\--~]+(,[A-Za-z]+=[!-+\--~]+)*$", description="SASL extensions: `a=1,b=2`."
    )

    def parse_extensions(self) -> dict[str, str]:
        pairs = self.oauth_extensions.split(",") if self.oauth_extensions else ()
        return dict(pair.split("=", 1) for pair in pairs)

    @model_validator(mode="after")
    def _validate_oauth_settings(self) -> Self:
        if len({self.oauth_token_url is None, self.oauth_client_id is None, self.oauth_client_secret is None}) > 1:
            raise ValueError("oauth_token_url, oauth_client_id and oauth_client_secret must be set together")
        if self.oauth_scope and not self.oauth_token_url:
            raise ValueError("oauth_scope needs oauth_token_url")
        url = urlsplit(self.oauth_token_url or "")
        if url.scheme == "http" and not is_loopback(url.hostname or ""):
            raise ValueError("oauth_token_url must be https, because the request holds the client secret")
        return self


class KafkaSettings(OAuthSettings):
    """Settings section `kafka`."""

    tls: bool = Field(False, description="Encrypt connections, and verify the broker's certificate and host name.")
    ca_file: FilePath | None = Field(None, description="PEM certificates to trust instead of the system's.")
    cert_file: FilePath | None = Field(None, description="PEM client certificate, for mutual TLS.")
    key_file: FilePath | None = Field(None, description="PEM key of the client certificate, if not in cert_file.")
    key_password: SecretStr | None = Field(None, description="Password of the client key.")
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None = Field(
        None, description="SASL mechanism."
    )
    username: str | None = Field(None, description="SASL user.")
    password: SecretStr | None = Field(None, description="SASL password.")
    aws_region: str | None = Field(None, pattern=r"^[a-z0-9-]+$", description="Region of the MSK cluster.")
    connect_seconds: float = Field(10, gt=0, description="Timeout of a command's connection to the broker.")

    @property
    def uses_token(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @model_validator(mode="after")
    def _validate_security_settings(self) -> Self:
        # Silently ignoring a setting would let the operator believe that the connection is secured.
        if not self.tls and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file need tls = true")
        if not self.cert_file and (self.key_file or self.key_password):
            raise ValueError("key_file and key_password need cert_file")
        if len({self.sasl_mechanism is None or self.uses_token, self.username is None, self.password is None}) > 1:
            raise ValueError("username and password must be set together with a PLAIN or SCRAM sasl_mechanism")
        if (self.sasl_mechanism == "OAUTHBEARER") != (self.oauth_token_url is not None):
            raise ValueError('sasl_mechanism = "OAUTHBEARER" and oauth_token_url must be set together')
        if self.oauth_extensions and not self.oauth_token_url:
            raise ValueError("oauth_extensions needs oauth_token_url")
        if (self.sasl_mechanism == "AWS_MSK_IAM") != (self.aws_region is not None):
            raise ValueError('sasl_mechanism = "AWS_MSK_IAM" and aws_region must be set together')
        if self.aws_region and not self.tls:
            raise ValueError("AWS_MSK_IAM needs tls = true")
        return self


class SchemaRegistrySettings(OAuthSettings):
    """Settings section `schema_registry`."""

    url: str | None = Field(
        None, pattern=r"^https?://[^@\s]+$", description="Confluent-compatible API; several are separated by commas."
    )
    username: str | None = Field(None, description="User or API key, for basic authentication.")
    password: SecretStr | None = Field(None, description="Password or API secret.")
    token: SecretStr | None = Field(None, description="Fixed bearer token.")
    ca_file: FilePath | None = Field(None, description="PEM certificates to trust instead of the default ones.")
    cert_file: FilePath | None = Field(None, description="PEM client certificate, for mutual TLS.")
    key_file: FilePath | None = Field(None, description="PEM key of the client certificate, if not in cert_file.")
    key_password: SecretStr | None = Field(None, description="Password of the client key.")
    timeout_s: float = Field(5, gt=0, description="Timeout of one request.")

    @model_validator(mode="after")
    def _validate_security_settings(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password must be set together")
        if sum(option is not None for option in (self.password, self.token, self.oauth_token_url)) > 1:
            raise ValueError("set only one of password, token and oauth_token_url")
        if (self.ca_file or self.cert_file) and not (self.url or "").startswith("https"):
            raise ValueError("ca_file and cert_file need an https url")
        if not self.cert_file and (self.key_file or self.key_password):
            raise ValueError("key_file and key_password need cert_file")
        return self


TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class TopicSettings(BaseModel):
    """Settings section `topics`. A stream's topic is `<prefix>.<stream>` unless it is named here."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    prefix: TopicName = Field("tripcast", description="Prefix of every default topic name.")
    partitions: int = Field(
        8, ge=1, le=10_000, description="Partition count of a new topic, and so the maximum number of active workers."
    )
    replication: int | None = Field(
        None, ge=1, description="Replication factor of a new topic. Unset: the broker's default."
    )
    behaviour: TopicName | None = None
    location: TopicName | None = None
    travel: TopicName | None = None
    reviews: TopicName | None = None
    users: TopicName | None = None
    requests: TopicName | None = None
    items: TopicName | None = None
    campaigns: TopicName | None = None
    recommendations: TopicName | None = None
    feeds: TopicName | None = None
    responses: TopicName | None = None
    dead_letter: TopicName | None = None
    changelog: TopicName | None = None
    forwarded: TopicName | None = None
    catalogue: TopicName | None = None

    def get_name(self, stream: str) -> str:
        if stream not in ALL_STREAMS:
            raise UserError(f"unknown stream {stream!r}; choose from {', '.join(ALL_STREAMS)}")
        return getattr(self, stream.replace("-", "_")) or f"{self.prefix}.{stream}"

    @model_validator(mode="after")
    def _validate_unique_topics(self) -> Self:
        name, use_count = Counter(map(self.get_name, ALL_STREAMS)).most_common(1)[0]
        if use_count > 1:
            raise ValueError(f"each stream needs its own topic, but {use_count} use {name}")
        return self


class WorkerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    session_timeout_s: float = Field(
        10, ge=1, le=300, description="Consumer group session timeout. Brokers reject less than 6."
    )
    batch_events: int = Field(4000, ge=1, le=100_000, description="Maximum number of events in a batch.")
    store_memory_mb: int = Field(256, ge=16, description="RocksDB's cache and write buffers, over all partitions.")
    compression: Literal["none", "lz4", "zstd"] = Field(
        "none", description="Compression codec of the worker's producer."
    )
    list_format: Literal["json", "avro", "protobuf", "json-schema"] = Field(
        "json", description="Format of the published lists. Any but json needs schema_registry.url."
    )
    idle_days: float = Field(365, gt=0, description="A profile with no new event for this many days expires.")
    republish_days: float = Field(
        30, ge=0, description="After a model swap, users active within this many days get a new list."
    )
    require_fencing: bool = Field(
        True, description="Reject a broker that ignores producer epochs. Without them, run only one worker."
    )
    cold_only: bool = Field(False, description="Publish lists only for users with no recent travel.")
    skip_unchanged: bool = Field(False, description="Suppress a list with the same items as the user's previous list.")
    min_interval_s: float = Field(0, ge=0, le=3600, description="Minimum interval between two lists for one user.")
    stall_s: float = Field(15, gt=0, description="Readiness fails after this long with no progress.")
    log_format: Literal["text", "json"] = Field(
        "text", description="Format of standard error, for a worker and for every other command."
    )


# If http.port is unset, a worker binds the first free port in this range, so that several can share a host.
DEFAULT_PORTS = range(8750, 8800)


def is_loopback(host: str) -> bool:
    """Uses no DNS lookup, whose result an attacker could control (DNS rebinding)."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class HttpSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    host: str = Field("127.0.0.1", min_length=1, description="Address to listen on. Any but loopback requires a token.")
    port: int | None = Field(None, ge=0, le=65535, description="Unset: the first free port from 8750. 0: any free one.")
    token: SecretStr | None = Field(None, description="Bearer token that callers must send; the same on every worker.")
    advertise: str | None = Field(
        None,
        pattern=r"^https?://[^/@?#\s]+$",
        description="URL at which the other workers reach this one. Unset: its own address and port.",
    )
    max_body_bytes: int = Field(1 << 20, ge=1024, description="Maximum size of a request body.")
    max_requests_per_second: int = Field(
        1000, ge=1, description="Rate limit of one worker's API; excess requests get 429."
    )
    showcase: Path | None = Field(None, description="The demo's users, products and cities, for the dashboard.")

    @field_validator("token")
    @classmethod
    def _validate_token_format(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]{16,512}", token.get_secret_value()):
            raise ValueError("must be 16 to 512 ASCII characters without spaces; `openssl rand -hex 24` generates one")
        return token

    @model_validator(mode="after")
    def _require_token_beyond_loopback(self) -> Self:
        if self.token is None and not is_loopback(self.host):
            raise ValueError(f"listening on {self.host} needs http.token; only loopback is served without one")
        return self


class ArchiveSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    retention_days: int = Field(
        400, ge=1, le=36_500, description="Retention of archived events, in days from their arrival."
    )
    lists_days: int = Field(
        14, ge=0, le=36_500, description="Retention of archived lists in days, for the arms report; 0 archives none."
    )
