"""kafka-python clients for the commands. Their failures become one-line `UserError`s."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource
from kafka.consumer.fetcher import Fetcher
from kafka.errors import KafkaConnectionError, KafkaError, KafkaTimeoutError, RequestTimedOutError

from model.errors import UserError
from streams.kafka.connection import build_client_arguments
from streams.kafka.fetch_decoding import unpack_records
from streams.kafka.oauth import get_token_cache
from streams.settings import KafkaSettings

# Kafka 2.3's protocol suffices to produce and consume, and the embedded broker's handshake is malformed in later ones.
_DATA_CLIENT_OPTIONS = {"api_version": (2, 3), "metrics_enabled": False}
_GENERIC_ERRORS = (KafkaConnectionError, KafkaTimeoutError, RequestTimedOutError)


def _contains_abort_marker(_: Any, batch: Any) -> bool:
    """Compaction can leave a transaction's control batch empty, on which kafka-python would raise at every retry."""
    record = next(batch, None) if batch.is_control_batch else None
    return record is not None and record.abort


Fetcher.PartitionRecords._contains_abort_marker = _contains_abort_marker
Fetcher.PartitionRecords._unpack_records = unpack_records


@dataclass(frozen=True)
class Cluster:
    """A Kafka cluster's address and connection settings. The `open_*` methods return context managers."""

    broker: str
    settings: KafkaSettings = field(default_factory=KafkaSettings)

    def open_admin(self) -> AbstractContextManager[KafkaAdminClient]:
        return self._open_client(KafkaAdminClient)

    def open_producer(self, **options: Any) -> AbstractContextManager[KafkaProducer]:
        defaults = {"linger_ms": 5, "batch_size": 256 * 1024, "compression_type": "lz4"}
        return self._open_client(KafkaProducer, **_DATA_CLIENT_OPTIONS | defaults | options)

    def open_consumer(self, **options: Any) -> AbstractContextManager[KafkaConsumer]:
        """The consumer joins no group, creates no topic, and skips aborted transactions as the worker does."""
        defaults = {
            "isolation_level": "read_committed",
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
            "allow_auto_create_topics": False,
            "max_poll_records": 10_000,
            "fetch_max_wait_ms": 100,
        }
        return self._open_client(KafkaConsumer, **_DATA_CLIENT_OPTIONS | defaults | options)

    def list_topics(self) -> set[str]:
        with self.open_consumer() as consumer:
            return consumer.topics()

    def get_partition_counts(self, topic_names: Iterable[str]) -> dict[str, int]:
        """Return the partition count of each topic in `topic_names` that exists."""
        with self.open_consumer() as consumer:
            return {
                name: len(consumer.partitions_for_topic(name)) for name in consumer.topics().intersection(topic_names)
            }

    @cached_property
    def is_embedded(self) -> bool:
        """Whether this is the demo's in-memory broker, which has no admin API and does not check producer epochs."""
        with self._open_client(KafkaAdminClient, api_version=_DATA_CLIENT_OPTIONS["api_version"]) as admin:
            return str(admin.describe_cluster()["cluster_id"]).startswith("mockCluster")

    def describe_topic_configs(self, topic_names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return each topic's configuration, which is empty without the DescribeConfigs permission."""
        return self._describe_configs("topic", list(topic_names))

    def describe_broker_configs(self) -> dict[str, str]:
        """Return one broker's configuration, which is empty without the DescribeConfigs permission on the cluster."""
        if self.is_embedded:
            return {}
        with self.open_admin() as admin:
            broker_id = str(admin.describe_cluster()["brokers"][0]["broker_id"])
        return self._describe_configs("broker", [broker_id])[broker_id]

    def _describe_configs(self, resource_type: str, names: list[str]) -> dict[str, dict[str, str]]:
        configs = {}
        if names and not self.is_embedded:
            with self.open_admin() as admin:
                resources = [ConfigResource(resource_type.upper(), name) for name in names]
                configs = admin.describe_configs(resources, config_filter="all").get(resource_type, {})
        return {name: {key: entry["value"] for key, entry in configs.get(name, {}).items()} for name in names}

    @contextmanager
    def _open_client(self, client_class: type, **options: Any) -> Iterator[Any]:
        arguments = build_client_arguments(self.settings, self.broker)
        arguments["bootstrap_timeout_ms"] = int(self.settings.connect_seconds * 1000)
        if self.settings.uses_token:
            get_token_cache(self.settings).get_token()  # fails at once, where the client would retry until its timeout
        # A client with a fixed api_version connects lazily and retries indefinitely; an admin client times out.
        with _capture_connection_errors() as errors:
            try:
                KafkaAdminClient(**arguments, api_version=_DATA_CLIENT_OPTIONS["api_version"]).close()
            except KafkaError as error:
                raise UserError(
                    f"cannot connect to Kafka at {self.broker}: {self._describe_cause([*errors, error])}"
                ) from None
        try:
            with client_class(**arguments, **options) as client:
                yield client
        except KafkaError as error:
            raise UserError(f"Kafka at {self.broker}: {error}") from None

    def _describe_cause(self, errors: list[BaseException]) -> str:
        """A broker disconnects right after an authentication failure, and over TLS kafka-python may see only that."""
        error = next((error for error in errors if not isinstance(error, _GENERIC_ERRORS)), errors[0])
        may_be_auth_failure = self.settings.sasl_mechanism and "socket disconnected" in str(error)
        credentials = "rejected token" if self.settings.uses_token else "wrong username or password"
        return f"{error}; a {credentials} can cause this" if may_be_auth_failure else str(error)


@contextmanager
def _capture_connection_errors() -> Iterator[list[BaseException]]:
    """kafka-python raises a generic timeout for any failure; only its log names a bad password or certificate."""
    errors: list[BaseException] = []

    def capture_errors(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            errors.extend(argument for argument in record.args if isinstance(argument, BaseException))
        return True

    logger = logging.getLogger("kafka.net.manager")
    logger.addFilter(capture_errors)
    try:
        yield errors
    finally:
        logger.removeFilter(capture_errors)
