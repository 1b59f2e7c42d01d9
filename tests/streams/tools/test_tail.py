import json
from contextlib import closing

from streams.tools.tail import follow_topics
from tests.fixtures.brokers import run_command, wait_until


def test_any_message_is_one_json_line_with_no_control_character(cluster, topics):
    values = [b'{\n  "title": "\xc2\x9b2J \xe6\xb9\x96"\n}', b"\xff\x1b[2J", None]
    with cluster.open_producer() as producer:
        for value in values:
            producer.send(topics.get_name("items"), value, b"k")
    output = run_command(cluster, topics, "tail", "items", "--no-follow").stdout
    assert all(line.isprintable() for line in output.split("\n"))
    assert list(map(json.loads, output.splitlines())) == [
        {"title": "\x9b2J 湖"},
        {"key": "k", "not_json": "\ufffd\x1b[2J"},
        {"key": "k", "tombstone": True},
    ]


def test_user_and_limit_filter_the_output(cluster, topics):
    with cluster.open_producer() as producer:
        for index in range(10):
            producer.send(
                topics.get_name("recommendations"), b"%d" % index, b"ann" if index % 2 else b"bo", partition=0
            )
    result = run_command(cluster, topics, "tail", "--from-start", "--user", "ann", "--limit", "3")
    assert result.stdout.split() == ["1", "3", "5"]


def test_following_starts_at_the_end_offsets(cluster, topics):
    topic = topics.get_name("travel")
    with cluster.open_producer() as producer, closing(follow_topics(cluster, [topic], from_start=False)) as batches:
        producer.send(topic, b"old").get()
        assert next(batches) == []
        producer.send(topic, b"new").get()
        assert [message.value for message in wait_until(lambda: next(batches))] == [b"new"]
