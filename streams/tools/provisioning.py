"""The topics and ACLs that Tripcast needs, as commands for Kafka's own tools."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from streams.decoding.sources import SourceSet
from streams.kafka.topics import build_topic_specs
from streams.settings import ALL_STREAMS, TopicSettings


class AclRule(NamedTuple):
    resource_type: str
    resource_name: str
    operations: tuple[str, ...]


def list_acl_rules(topics: TopicSettings, sources: SourceSet) -> list[AclRule]:
    """Read and Write imply Describe. Input topics need Write for the HTTP API and `replay`."""
    return [
        AclRule("group", topics.prefix, ("Read",)),
        *(AclRule("topic", topics.get_name(stream), ("Read", "Write", "DescribeConfigs")) for stream in ALL_STREAMS),
        *(AclRule("topic", topic, ("Read",)) for topic in sources.list_named_topics()),
        AclRule("cluster", "kafka-cluster", ("DescribeConfigs",)),
    ]


def format_provisioning_script(broker: str, topics: TopicSettings, sources: SourceSet, principal: str) -> Iterator[str]:
    yield f"BROKER={shlex.quote(broker)}"
    for name, spec in build_topic_specs(topics, topics.partitions, (topics.replication or 1) > 2).items():
        arguments = ["--create", "--if-not-exists", "--topic", name, "--partitions", str(spec["num_partitions"])]
        arguments += ["--replication-factor", str(topics.replication)] if topics.replication else []
        arguments += [part for key, value in spec["configs"].items() for part in ("--config", f"{key}={value}")]
        yield f'kafka-topics.sh --bootstrap-server "$BROKER" {shlex.join(arguments)}'
    if not topics.replication:
        yield "# With a replication factor of 3 or more, also set min.insync.replicas=2."
    for resource_type, resource_name, operations in list_acl_rules(topics, sources):
        arguments = ["--add", "--allow-principal", principal]
        arguments += [part for operation in operations for part in ("--operation", operation)]
        arguments += ["--cluster"] if resource_type == "cluster" else [f"--{resource_type}", resource_name]
        yield f'kafka-acls.sh --bootstrap-server "$BROKER" {shlex.join(arguments)}'
    for name, mapper in sources.mappers.items():
        if mapper.settings.pattern:
            yield f"# For the source {name}, also allow Read on each topic that matches {mapper.settings.pattern!r}."
