"""Several Apache Kafka brokers on loopback, each of which is a controller too."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from streams.local_broker.local_kafka import HOST, LocalKafka, find_free_ports, generate_cluster_id


@contextmanager
def start_kafka_cluster(directory: Path, broker_count: int) -> Iterator[list[LocalKafka]]:
    """Every topic is replicated to all brokers, and a majority must acknowledge a write."""
    ports, cluster_id = find_free_ports(2 * broker_count), generate_cluster_id()
    voters = ",".join(f"{index + 1}@{HOST}:{port}" for index, port in enumerate(ports[broker_count:]))
    properties = {
        "controller.quorum.voters": voters,
        "default.replication.factor": str(broker_count),
        "offsets.topic.replication.factor": str(broker_count),
        "min.insync.replicas": str(broker_count // 2 + 1),
    }
    brokers = [
        LocalKafka(
            directory / f"broker{index + 1}",
            port=ports[index],
            controller_port=ports[broker_count + index],
            cluster_id=cluster_id,
            properties=properties | {"node.id": str(index + 1)},
        )
        for index in range(broker_count)
    ]
    with ExitStack() as stack:
        for broker in brokers:
            stack.callback(broker.kill)
        with ThreadPoolExecutor(broker_count) as executor:  # none is ready before a majority has started
            list(executor.map(LocalKafka.start, brokers))
        yield brokers
