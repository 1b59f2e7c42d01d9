import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from kafka.errors import MessageSizeTooLargeError
from kafka.partitioner.default import murmur2

from model.errors import UserError
from model.records.codec import decode_record
from model.records.record_types import Behaviour, Item, Location, Travel, User
from offline.data.data_directory import DataDirectory
from offline.data.record_chunks import read_period_chunks
from streams.kafka.clients import Cluster
from streams.kafka.sender import Sender, build_message, open_sender
from streams.kafka.topics import create_topics
from streams.local_broker.embedded import run_embedded_broker
from streams.settings import TopicSettings
from streams.tools import replay as replay_module
from streams.tools.replay import batch_in_time_order, replay_chunks
from tests.fixtures.brokers import make_unique_topics, read_topic, run_command

START_TS = 1_700_000_000


def list_messages(chunks):
    return [message for batch in batch_in_time_order(chunks, 3) for message in batch.iter_rows()]


def write_travel_csv(directory, row_count):
    rows = [f"u{index % 37},t{index},{START_TS + index}" for index in range(row_count)]
    random.Random(0).shuffle(rows)
    (directory / "travel.csv").write_text("\n".join(["user_id,item_id,ts", *rows]))


def test_streams_are_merged_by_ts_with_undated_records_first_and_undated_deletions_last():
    expected = [
        Item("b"),
        Item("a"),
        Travel("u", "a", START_TS),
        Behaviour("u", "p", START_TS + 1),
        Location("u", START_TS + 2, geohash="wtw37"),
        Travel("u", "b", START_TS + 3),
        User("u", deleted=True),
    ]
    shuffled = [expected[index] for index in (6, 5, 0, 4, 2, 1, 3)]
    chunks = [(build_message(record)[0], [record]) for record in shuffled]
    assert list_messages(chunks) == list(map(build_message, expected))


EVENT_IDS = st.text(min_size=1, max_size=4) | st.sampled_from(['a,"category":null', "\x1f\x7f\u2028", "\\"])
EVENT_TIMES = st.integers(START_TS, START_TS + 3)
EVENT_ROWS = {
    "behaviour": st.fixed_dictionaries(
        {
            "user_id": EVENT_IDS,
            "item_id": EVENT_IDS,
            "action": st.sampled_from([None, "pv", "BUY"]),
            "category": st.none() | EVENT_IDS,
        }
    ),
    "travel": st.fixed_dictionaries({"item_id": st.integers(0, 9), "user_id": EVENT_IDS}),
    "location": st.fixed_dictionaries({"user_id": EVENT_IDS, "lat": st.floats(-90, 90), "lon": st.floats(-180, 180)}),
}


@pytest.mark.parametrize("file_format", ["parquet", "csv", "jsonl"])
def test_events_that_are_read_by_column_give_the_messages_of_their_records(tmp_path_factory, file_format):
    frame_streams = set()

    @settings(max_examples=20, derandomize=True, deadline=None)
    @given(st.data(), st.sampled_from([int, lambda ts: datetime.fromtimestamp(ts + 0.25, UTC).isoformat()]))
    def check_files(data, format_time):
        path = tmp_path_factory.mktemp("data")
        for stream, row_strategy in EVENT_ROWS.items():
            rows = data.draw(st.lists(st.tuples(row_strategy, EVENT_TIMES), min_size=1, max_size=4))
            frame = pl.DataFrame([row | {"ts": format_time(ts)} for row, ts in rows])
            write = {"parquet": frame.write_parquet, "csv": frame.write_csv, "jsonl": frame.write_ndjson}[file_format]
            write(path / f"{stream}.{file_format}")
        directory = DataDirectory(path)
        try:
            records = [record for stream in EVENT_ROWS for record in directory.iterate_records(stream)]
        except UserError:
            reject()
        chunks = [(name, chunk) for name in EVENT_ROWS for chunk in read_period_chunks(directory, name, 0, 2**62)]
        frame_streams.update(stream for stream, chunk in chunks if isinstance(chunk, pl.DataFrame))
        assert list_messages(chunks) == list(map(build_message, sorted(records, key=lambda record: record.ts)))

    check_files()
    assert frame_streams == set(EVENT_ROWS)


def test_a_rate_spreads_the_records_evenly(monkeypatch):
    class FakeClockAndSender:
        now = 100.0
        send_times = []

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

        def start_sending(self, stream, keys, values):
            self.send_times += [self.now - 100] * len(keys)
            self.now += 0.004  # Time spent sending must not lower the rate.
            return []

    clock = FakeClockAndSender()
    monkeypatch.setattr(replay_module, "time", clock)
    replay_chunks(clock, [("travel", [Travel("u", "t", START_TS + index) for index in range(1000)])], rate=500)
    assert clock.send_times == pytest.approx([index / 500 for index in range(1000)], abs=0.02)


def test_a_short_replay_is_complete_keyed_and_in_order(cluster, topics, tmp_path):
    """kafka-python 524: of 1,000 rows, 1,000 arrive."""
    write_travel_csv(tmp_path, 1000)
    (tmp_path / "items.csv").write_text("item_id,title,stars\nt1,Lake,4\n")
    result = run_command(cluster, topics, "replay", "--data", tmp_path)
    assert "1,001 sent" in result.stdout
    messages = read_topic(cluster, topics.get_name("travel"))
    records = [decode_record("travel", message.value, START_TS * 2000) for message in messages]
    assert sorted(record.item_id for record in records) == sorted(f"t{index}" for index in range(1000))
    assert [message.key.decode() for message in messages] == [record.user_id for record in records]
    assert all(message.partition == (murmur2(message.key) & 0x7FFFFFFF) % 4 for message in messages)
    sort_keys = [(message.partition, record.ts) for message, record in zip(messages, records, strict=True)]
    assert sort_keys == sorted(sort_keys)
    (item,) = read_topic(cluster, topics.get_name("items"))
    assert (item.key, json.loads(item.value)["title"]) == (b"t1", "Lake")


def test_every_row_is_counted_as_sent_out_of_range_or_rejected(cluster, topics, tmp_path):
    write_travel_csv(tmp_path, 100)
    with (tmp_path / "travel.csv").open("a") as file:
        file.write("\nu1,t1,yesterday\n")
    result = run_command(
        cluster, topics, "replay", "--data", tmp_path, "--since", START_TS + 10, "--until", START_TS + 70
    )
    assert "101 rows" in result.stdout
    assert "60 sent, 40 outside the period, 1 refused" in result.stdout
    assert "travel.csv line 102" in result.stderr
    assert len(read_topic(cluster, topics.get_name("travel"))) == 60


def test_an_invalid_file_aborts_the_replay_before_anything_is_sent(cluster, topics, tmp_path):
    write_travel_csv(tmp_path, 10)
    (tmp_path / "items.csv").write_text("name\nLake\n")
    with pytest.raises(UserError, match="item_id"):
        run_command(cluster, topics, "replay", "--data", tmp_path)
    assert read_topic(cluster, topics.get_name("travel")) == []


def test_the_error_names_a_missing_topic(cluster, tmp_path):
    write_travel_csv(tmp_path, 10)
    with pytest.raises(UserError, match=r"no topic .*travel; run `tripcast topics create`"):
        run_command(cluster, make_unique_topics(), "replay", "--data", tmp_path)


def test_a_message_that_the_broker_rejects_raises_a_user_error(cluster):
    topics = make_unique_topics()
    with cluster.open_admin() as admin:
        admin.create_topics(
            {topics.get_name("items"): {"configs": {"max.message.bytes": "100"}}}, wait_for_metadata=True
        )
    create_topics(cluster, topics)
    with pytest.raises(UserError, match=MessageSizeTooLargeError.__name__), open_sender(cluster, topics) as sender:
        sender.send_messages([build_message(Item("t", title=random.Random(0).randbytes(500).hex()))])


def test_messages_that_fill_many_record_batches_arrive_once_and_in_order(cluster, topics):
    messages = [("travel", b"u%d" % (index % 3), b"%d" % index) for index in range(3000)]
    with cluster.open_producer(batch_size=500) as producer:
        Sender(producer, topics).send_messages(messages)
    received = [("travel", message.key, message.value) for message in read_topic(cluster, topics.get_name("travel"))]
    assert sorted(received, key=lambda message: message[1]) == sorted(messages, key=lambda message: message[1])


def test_a_record_batch_above_an_unknown_size_limit_raises_a_user_error(cluster):
    topics = make_unique_topics()
    with cluster.open_admin() as admin:
        admin.create_topics(
            {topics.get_name("travel"): {"configs": {"max.message.bytes": "1000"}}}, wait_for_metadata=True
        )
    messages = [("travel", b"u", random.Random(seed).randbytes(400)) for seed in range(20)]
    with pytest.raises(UserError, match=MessageSizeTooLargeError.__name__), cluster.open_producer() as producer:
        Sender(producer, topics).send_messages(messages)


@pytest.mark.embedded_broker
def test_replay_and_tail_work_on_the_embedded_broker(tmp_path):
    write_travel_csv(tmp_path, 50)
    topics = TopicSettings()
    with run_embedded_broker(topics) as address:
        run_command(Cluster(address), topics, "replay", "--data", tmp_path)
        result = run_command(Cluster(address), topics, "tail", "travel", "--no-follow")
    assert len(result.stdout.splitlines()) == 50
