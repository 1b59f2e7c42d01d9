import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType
from kafka.partitioner.default import murmur2
from pydantic import ValidationError

from model.errors import UserError
from streams.kafka.clients import Cluster
from streams.kafka.partitioner import compute_partition, compute_partitions
from streams.kafka.topics import check_topics, create_topics
from streams.settings import ALL_STREAMS, TopicSettings
from tests.fixtures.brokers import make_unique_topics, run_command, wait_until


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=40)), st.integers(1, 1000))
def test_partitions_match_kafkas_default_partitioner(keys, partition_count):
    assert compute_partitions(keys, partition_count).tolist() == [
        (murmur2(key) & 0x7FFFFFFF) % partition_count for key in keys
    ]


def test_a_user_id_is_hashed_as_utf8():
    assert compute_partition("游客7", 97) == (murmur2("游客7".encode()) & 0x7FFFFFFF) % 97


def test_a_named_topic_replaces_the_default():
    topics = TopicSettings(prefix="shop", dead_letter="junk")
    assert [topics.get_name("travel"), topics.get_name("dead-letter")] == ["shop.travel", "junk"]


@pytest.mark.parametrize("names", [{"travel": "tripcast.behaviour"}, {"users": "no spaces"}, {"prefix": ""}])
def test_duplicate_or_invalid_topic_names_are_rejected(names):
    with pytest.raises(ValidationError):
        TopicSettings(**names)


def test_create_is_idempotent_and_check_passes_only_after_it(cluster):
    topics = make_unique_topics()
    checked = run_command(cluster, topics, "topics", "check")
    created = run_command(cluster, topics, "topics", "create", "--partitions", "3")
    assert (checked.exit_code, checked.stdout.count("missing")) == (1, len(ALL_STREAMS))
    assert (created.exit_code, created.stdout.count("3 partitions  created")) == (0, len(ALL_STREAMS) - 2)
    for stream in ("catalogue", "campaigns"):
        assert f"{topics.get_name(stream)} 1 partitions created" in " ".join(created.stdout.split())
    assert create_topics(cluster, topics) == []


def test_check_separates_problems_from_notes(cluster):
    topics = make_unique_topics()
    with cluster.open_admin() as admin:
        existing_topics = {
            topics.get_name("changelog"): {"num_partitions": 2},
            topics.get_name("campaigns"): {"num_partitions": 2},
            topics.get_name("feeds"): {"num_partitions": 2},
            topics.get_name("forwarded"): {"num_partitions": 3},
            topics.get_name("location"): {"num_partitions": 5},
            topics.get_name("travel"): {"num_partitions": 2, "configs": {"cleanup.policy": "compact"}},
            topics.get_name("reviews"): {"num_partitions": 2, "configs": {"min.insync.replicas": "2"}},
        }
        admin.create_topics(existing_topics, wait_for_metadata=True)
    create_topics(cluster, topics)
    reports = {report.stream: report for report in check_topics(cluster, topics)}
    assert {stream for stream, report in reports.items() if report.problem} == {
        "changelog",
        "campaigns",
        "forwarded",
        "travel",
        "reviews",
    }
    assert "min.insync.replicas is 2" in reports["reviews"].problem
    assert {stream for stream, report in reports.items() if report.note} == {"location", "changelog", "feeds"}
    assert reports["behaviour"].partition_count == 2  # The changelog's count, not the configured 4.


def test_a_topic_that_the_broker_rejects_raises_a_user_error(cluster):
    with pytest.raises(UserError, match="cannot create .*replicat"):
        create_topics(cluster, make_unique_topics(replication=3))


def test_without_the_describe_configs_permission_check_warns_and_a_worker_runs(real_kafka, start_worker, tmp_path):
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with real_kafka(tmp_path / "kafka", properties=properties) as broker:
        cluster, topics = Cluster(broker.address), make_unique_topics(partitions=1)
        create_topics(cluster, topics)
        patterns = (
            ResourcePattern(ResourceType.TOPIC, topics.prefix, ACLResourcePatternType.PREFIXED),
            ResourcePattern(ResourceType.CLUSTER, "kafka-cluster"),
        )
        rules = (ACLOperation.ALL, ACLPermissionType.ALLOW), (ACLOperation.DESCRIBE_CONFIGS, ACLPermissionType.DENY)
        with cluster.open_admin() as admin:
            admin.create_acls([ACL("User:*", "*", *rule, pattern) for rule in rules for pattern in patterns])
        wait_until(lambda: not cluster.describe_broker_configs())
        result = run_command(cluster, topics, "topics", "check")
        assert (result.exit_code, result.stdout.count("DescribeConfigs")) == (0, len(ALL_STREAMS))
        assert start_worker(broker=broker.address, topics=topics).wait_until_ready().stop() == 0
