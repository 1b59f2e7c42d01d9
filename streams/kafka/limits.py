"""The limits that the broker and topic configurations impose on a producer."""

from dataclasses import dataclass, field

from streams.kafka.clients import Cluster
from streams.settings import ALL_STREAMS, FEED_STREAMS, TopicSettings

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
_DAY_MS = 86_400_000  # also Kafka's default producer.id.expiration.ms, and the segment.ms of the topics that we create
_MIN_HEARTBEAT_INTERVAL_S = 1.0


@dataclass
class BrokerLimits:
    """The defaults apply where a client lacks the DescribeConfigs permission."""

    max_message_bytes: dict[str, int] = field(default_factory=dict)  # by topic
    producer_expiration_ms: int = _DAY_MS
    segment_ms: int = _DAY_MS  # the minimum roll time of the changelog's and the feed topics' segments

    @property
    def heartbeat_interval_s(self) -> float:
        """Short enough to keep a producer id from expiring, and to roll an idle partition's segment on time."""
        return max(min(self.producer_expiration_ms, self.segment_ms) / 4000, _MIN_HEARTBEAT_INTERVAL_S)


def read_limits(cluster: Cluster, topics: TopicSettings) -> BrokerLimits:
    configs = cluster.describe_topic_configs(map(topics.get_name, ALL_STREAMS))
    roll_times_ms = [
        int(configs[topics.get_name(stream)].get(name, _DAY_MS))
        for stream in ("changelog", *FEED_STREAMS)
        for name in ("segment.ms", "max.compaction.lag.ms")
    ]
    return BrokerLimits(
        {name: int(config.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES)) for name, config in configs.items()},
        min(int(cluster.describe_broker_configs().get("producer.id.expiration.ms", _DAY_MS)), _DAY_MS),
        min(*roll_times_ms, _DAY_MS),
    )
