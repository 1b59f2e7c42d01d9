"""Creates and validates Tripcast's topics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kafka import errors

from model.errors import UserError
from streams.kafka.clients import Cluster
from streams.settings import ALL_STREAMS, BROADCAST_STREAMS, FEED_STREAMS, USER_INPUT_STREAMS, TopicSettings

HEARTBEAT_KEY = b"__tripcast_heartbeat__"  # key of the tombstones that roll the idle partitions of FEED_STREAMS

_DAY_MS = 86_400_000
_MAX_COMPACTION_LAG_MS = 7 * _DAY_MS
# Without max.compaction.lag.ms the log cleaner may skip an idle topic, and a deleted user's records would stay.
_BOUNDED_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": str(_DAY_MS),
    "max.compaction.lag.ms": str(_MAX_COMPACTION_LAG_MS),
}
_TOPIC_CONFIGS = {
    # The minimum lag lets workers and the archive read every record before compaction removes one with precedence.
    **dict.fromkeys(BROADCAST_STREAMS, {"cleanup.policy": "compact", "min.compaction.lag.ms": str(7 * _DAY_MS)}),
    "catalogue": {"cleanup.policy": "compact", "segment.bytes": str(128 << 20)},
    # Small segments let the log cleaner keep up, which bounds the restore time.
    "changelog": _BOUNDED_COMPACTION | {"segment.bytes": str(128 << 20)},
    # The minimum lag retains every list until the nightly archive has had time to read it.
    **dict.fromkeys(FEED_STREAMS, _BOUNDED_COMPACTION | {"min.compaction.lag.ms": str(2 * _DAY_MS)}),
    "responses": {"cleanup.policy": "delete", "retention.ms": str(3 * _DAY_MS), "segment.ms": str(_DAY_MS)},
}
_UNCOMPACTED_STREAMS = ("behaviour", "location", "travel", "reviews", "forwarded", "responses")


@dataclass(frozen=True)
class TopicReport:
    """The state of one stream's topic. A `problem` loses data or stops workers; a `note` is only a warning."""

    stream: str
    name: str
    partition_count: int
    problem: str | None = None
    note: str | None = None


def get_stream_partition_counts(
    cluster: Cluster, topics: TopicSettings, required: Iterable[str] = ()
) -> dict[str, int]:
    """Return the partition count of each stream whose topic exists. Raise if a `required` stream's is missing."""
    counts_by_topic = cluster.get_partition_counts(map(topics.get_name, ALL_STREAMS))
    if missing := [name for name in map(topics.get_name, required) if name not in counts_by_topic]:
        raise UserError(f"Kafka at {cluster.broker} has no topic {missing[0]}; run `tripcast topics create`")
    return {
        stream: counts_by_topic[topics.get_name(stream)]
        for stream in ALL_STREAMS
        if topics.get_name(stream) in counts_by_topic
    }


def build_topic_specs(topics: TopicSettings, partition_count: int, needs_min_isr: bool) -> dict[str, dict[str, Any]]:
    """Return the arguments with which to create each topic, by name."""
    durability_configs = {"min.insync.replicas": "2"} if needs_min_isr else {}
    return {
        topics.get_name(stream): {
            "num_partitions": 1 if stream in ("catalogue", "campaigns") else partition_count,
            "replication_factor": topics.replication or -1,
            "configs": _TOPIC_CONFIGS.get(stream, {}) | durability_configs,
        }
        for stream in ALL_STREAMS
    }


def create_topics(cluster: Cluster, topics: TopicSettings) -> list[str]:
    """Create the missing topics and return their names. Existing topics are not altered."""
    partition_counts = get_stream_partition_counts(cluster, topics)
    if len(partition_counts) == len(ALL_STREAMS):
        return []
    broker_configs = cluster.describe_broker_configs()
    replica_count = topics.replication or int(broker_configs.get("default.replication.factor", 1))
    # With min.insync.replicas of 1, acks=all can mean a single broker.
    needs_min_isr = replica_count > 2 and int(broker_configs.get("min.insync.replicas", 1)) < 2
    # An existing changelog's partition count takes precedence over topics.partitions.
    specs = build_topic_specs(topics, partition_counts.get("changelog", topics.partitions), needs_min_isr)
    existing_names = set(map(topics.get_name, partition_counts))
    missing = {name: spec for name, spec in specs.items() if name not in existing_names}
    with cluster.open_admin() as admin:
        for result in admin.create_topics(missing, raise_errors=False)["topics"]:
            error_class = errors.for_code(result["error_code"])
            # Several workers may create the topics concurrently.
            if error_class not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise UserError(
                    f"cannot create {result['name']}: {result.get('error_message') or error_class.__name__}"
                )
        admin.wait_for_topics(list(missing), timeout_ms=60_000)
    return list(missing)


def check_topics(cluster: Cluster, topics: TopicSettings) -> list[TopicReport]:
    partition_counts = get_stream_partition_counts(cluster, topics)
    configs = cluster.describe_topic_configs(map(topics.get_name, partition_counts))
    with cluster.open_admin() as admin:
        descriptions = admin.describe_topics(list(configs)) if configs else []
    partitions = {topic["name"]: topic["partitions"] for topic in descriptions}
    return [
        TopicReport(
            stream,
            name,
            partition_counts[stream],
            _find_problem(stream, partition_counts, configs[name], partitions[name]),
            _find_note(stream, partition_counts, configs[name]),
        )
        if stream in partition_counts
        else TopicReport(stream, name, 0, problem="missing; run `tripcast topics create`")
        for stream, name in zip(ALL_STREAMS, map(topics.get_name, ALL_STREAMS), strict=True)
    ]


def _find_problem(
    stream: str, partition_counts: dict[str, int], config: dict[str, str], partitions: list[dict[str, Any]]
) -> str | None:
    policy, table_partition_count = (
        config.get("cleanup.policy"),
        partition_counts.get("changelog", partition_counts[stream]),
    )
    min_in_sync = int(config.get("min.insync.replicas", 1))
    replica_count = min(len(partition["replica_nodes"]) for partition in partitions)
    in_sync_count = min(len(partition["isr_nodes"]) for partition in partitions)
    if policy and stream in ("changelog", "catalogue", *BROADCAST_STREAMS) and policy != "compact":
        return f"cleanup.policy is {policy}, so old records will be lost; it must be compact"
    if policy and stream in _UNCOMPACTED_STREAMS and "compact" in policy:
        return "compaction would drop all but each key's last event; cleanup.policy must be delete"
    if stream == "forwarded" and partition_counts[stream] != table_partition_count:
        return f"it must have as many partitions as the changelog, {table_partition_count}"
    if replica_count < min_in_sync:
        return f"min.insync.replicas is {min_in_sync}, which exceeds its replication factor of {replica_count}"
    if in_sync_count < min_in_sync:
        return f"min.insync.replicas is {min_in_sync}, but a partition has {in_sync_count} in sync, so writes fail"
    if replica_count > 2 and config and min_in_sync < 2:
        return "min.insync.replicas is 1, so one broker's failure can lose acknowledged records; set it to 2"
    return None


def _find_note(stream: str, partition_counts: dict[str, int], config: dict[str, str]) -> str | None:
    table_partition_count = partition_counts.get("changelog", partition_counts[stream])
    if not config:
        return "its configuration is not checked: that needs the DescribeConfigs permission"
    if stream in USER_INPUT_STREAMS and partition_counts[stream] != table_partition_count:
        return f"the table has {table_partition_count} partitions, so workers forward these events"
    if stream in FEED_STREAMS and "compact" not in config["cleanup.policy"]:
        return "not compacted: a deleted user's lists stay until retention ends"
    if stream in ("changelog", *FEED_STREAMS) and int(config.get("max.compaction.lag.ms", 0)) > _MAX_COMPACTION_LAG_MS:
        return "max.compaction.lag.ms exceeds 7 days, so a deleted user's records may stay as long"
    return None
