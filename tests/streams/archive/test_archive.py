import json
import time
from contextlib import suppress
from itertools import count, product

import polars as pl
import pytest
from kafka import TopicPartition

from model.errors import UserError
from model.records.codec import encode_record
from model.records.record_types import Behaviour, Item, Location, Pick, Recommendation, Review, Travel, User
from model.storage import atomic
from offline.data.data_directory import DataDirectory
from streams.archive import copying, store
from streams.archive.copying import archive_topics
from streams.kafka.sender import build_message
from streams.kafka.topics import create_topics
from streams.settings import ArchiveSettings
from tests.fixtures.brokers import run_command, wait_until

NOW_MS = int(time.time() * 1000)
DAY_MS = 86_400_000
PAST_MS = 1_700_000_000_000


@pytest.fixture
def produce_records(cluster, topics):
    def produce_records(*records, arrival_ms=NOW_MS, **options):
        with cluster.open_producer(**options) as producer:
            for record in records:
                if isinstance(record, Recommendation):
                    record = ("recommendations", record.user_id.encode(), encode_record(record))
                stream, key, value = record if isinstance(record, tuple) else build_message(record)
                producer.send(topics.get_name(stream), value, key, timestamp_ms=arrival_ms)

    return produce_records


@pytest.fixture
def run_archive(cluster, topics, tmp_path):
    def run_archive(now_ms=NOW_MS + 1, **settings):
        return archive_topics(cluster, topics, tmp_path, ArchiveSettings(**settings), now_ms)

    return run_archive


def read_stored_records(directory, stream):
    records = [record for chunk in DataDirectory(directory).read_records(stream) for record in chunk]
    for record, name in product(records, ("received", "arrival")):
        if hasattr(record, name):
            setattr(record, name, None)
    return sorted(records, key=repr)


def dump_parts(directory):
    return "".join(pl.read_parquet(part).write_ndjson() for part in directory.rglob("*.parquet"))


def make_recommendation(user_id, as_of=PAST_MS):
    picks = [Pick("t2", 1.0, "near"), Pick("t1", 0.5, "popular")]
    return Recommendation(user_id=user_id, as_of=as_of, sequence=5, model="m1", cluster=0, items=picks)


def test_the_data_directory_reads_back_exactly_what_was_sent(cluster, topics, produce_records, tmp_path, capsys):
    records = {
        "behaviour": [Behaviour("007", "7.0", PAST_MS + 1, "buy", "null"), Behaviour("7", "p", 5.5)],
        "location": [Location("u", PAST_MS, geohash="wtw37")],
        "travel": [Travel("游客", " t ", PAST_MS, "book")],
        "reviews": [Review("u", "h", 4.5, "Quiet,\nclean", PAST_MS, "family")],
        "users": [
            User("a", attributes={"age": 7}),
            User("b", PAST_MS, attributes={"age": "old", "tags": [1, {"x": 2}]}),
        ],
        "items": [Item("t", PAST_MS, "Lake", "nature", "Oslo", 59.9, 10.7, 80.5, False, {"Stars": 4}), Item("u")],
    }
    produce_records(*(record for sent in records.values() for record in sent), make_recommendation("u"))
    assert "2 behaviour" in run_command(cluster, topics, "archive", "--data", tmp_path).stdout
    assert {stream: read_stored_records(tmp_path, stream) for stream in records} == records
    assert capsys.readouterr().err == ""
    lists = pl.read_parquet(tmp_path / "recommendations").select("user_id", "model", "published", "item_ids")
    assert lists.rows() == [("u", "m1", NOW_MS, ["t2", "t1"])]


def test_cells_replace_coordinates_and_invalid_records_are_only_counted(produce_records, run_archive, tmp_path):
    record = {"user_id": "u", "ts": PAST_MS, "lat": 31.1932993, "lon": 121.4396019}
    produce_records(*((stream, b"u", json.dumps(record).encode()) for stream in ("location", "users")))
    produce_records(("location", b"u", json.dumps(record | {"lat": 131.1932993}).encode()), ("travel", b"u", None))
    assert run_archive().rejected_count == 2
    assert "wtw37" in dump_parts(tmp_path)
    assert "1932993" not in dump_parts(tmp_path)


def test_every_codec_is_read_and_aborted_transactions_are_not(cluster, topics, produce_records, run_archive, tmp_path):
    codecs = ["gzip", "lz4", "snappy", "zstd"]
    for codec in codecs:
        produce_records(Travel("u", codec * 20, PAST_MS), compression_type=codec)
    with cluster.open_producer(transactional_id=topics.prefix, api_version=None) as producer:
        producer.init_transactions()
        for item_id, end_transaction in [
            ("~kept", producer.commit_transaction),
            ("aborted", producer.abort_transaction),
        ]:
            producer.begin_transaction()
            producer.send(topics.get_name("travel"), encode_record(Travel("u", item_id, PAST_MS)), b"u").get()
            end_transaction()
    wait_until(lambda: run_archive() and len(read_stored_records(tmp_path, "travel")) > len(codecs))
    assert [record.item_id for record in read_stored_records(tmp_path, "travel")] == [
        *(codec * 20 for codec in codecs),
        "~kept",
    ]


def test_a_crash_at_any_step_leaves_no_gap_no_duplicate_and_no_deleted_user(
    produce_records, run_archive, tmp_path, monkeypatch
):
    class SimulatedCrash(BaseException):
        pass

    def inject_crash(step):
        def wrapper(*arguments):
            if next(steps) == crash_step:
                raise SimulatedCrash
            step(*arguments)

        return wrapper

    produce_records(Travel("gone", "t", PAST_MS), Travel("stays", "t", PAST_MS))
    run_archive()
    produce_records(User("gone", PAST_MS + 1, deleted=True))
    monkeypatch.setattr(copying, "COMMIT_BYTES", 1)
    monkeypatch.setattr(store, "fsync_path", inject_crash(store.fsync_path))
    monkeypatch.setattr(atomic, "fsync_path", inject_crash(atomic.fsync_path))
    # Empty streams would add only no-op steps.
    monkeypatch.setattr(copying, "STREAM_BY_SOURCE", {"users": "users", "travel": "travel"})
    expected = [Travel("stays", "t", PAST_MS)]
    for crash_step in count():
        steps = count()
        expected += [Travel(f"u{index}", f"t{crash_step}", PAST_MS) for index in range(4)]
        produce_records(*expected[-2:], arrival_ms=NOW_MS - DAY_MS)
        produce_records(*expected[-4:-2])
        with suppress(SimulatedCrash):
            run_archive()
            break
    assert crash_step > 10
    crash_step = -1
    assert read_stored_records(tmp_path, "travel") == sorted(expected, key=repr)
    assert run_archive().copied_counts.total() == 0


def test_a_deleted_user_leaves_only_the_deletion_even_after_a_replay(produce_records, run_archive, tmp_path):
    def make_history(user_id):
        events = [
            Behaviour(user_id, "p", PAST_MS),
            Location(user_id, PAST_MS, geohash="u4xsu"),
            Travel(user_id, "t", PAST_MS),
        ]
        return [
            *events,
            Review(user_id, "h", 5, "Fine"),
            User(user_id, attributes={"age": 30}),
            make_recommendation(user_id),
        ]

    produce_records(*make_history("ann"), *make_history("bo"), arrival_ms=NOW_MS - 2 * DAY_MS)
    run_archive()
    produce_records(User("ann", deleted=True), arrival_ms=NOW_MS - DAY_MS)
    assert run_archive().erased_count == 6
    assert (dump_parts(tmp_path).count('"ann"'), dump_parts(tmp_path).count('"bo"')) == (1, 6)
    produce_records(Travel("ann", "replayed", PAST_MS), Travel("ann", "after-returning", NOW_MS))
    run_archive()
    assert [trip.item_id for trip in read_stored_records(tmp_path, "travel") if trip.user_id == "ann"] == [
        "after-returning"
    ]


def test_retention_drops_old_days_but_keeps_current_user_and_item_state(produce_records, run_archive, tmp_path):
    users = [
        User("idle", attributes={"a": 1}),
        User("active", attributes={"a": 1}),
        User("gone", PAST_MS, deleted=True),
    ]
    items = [Item("t1", PAST_MS + 1, price=2), Item("t1", PAST_MS, price=1), Item("t2", PAST_MS)]
    produce_records(Travel("idle", "t1", PAST_MS), *users, *items, arrival_ms=NOW_MS - 5 * DAY_MS)
    produce_records(
        Travel("active", "t1", PAST_MS),
        make_recommendation("active"),
        ("items", b"t2", None),
        arrival_ms=NOW_MS - 2 * DAY_MS,
    )
    (tmp_path / "travel").mkdir()
    (tmp_path / "travel" / "2001-01-01.csv").write_text(f"user_id,item_id,ts\nown,t1,{PAST_MS}\n")
    assert run_archive().expired_count == 0
    assert len(list((tmp_path / "travel").glob("*.parquet"))) == 2
    assert run_archive(retention_days=3, lists_days=1).expired_count == 4
    assert [trip.user_id for trip in read_stored_records(tmp_path, "travel")] == ["active", "own"]
    assert [user.user_id for user in read_stored_records(tmp_path, "users")] == ["active", "gone"]
    assert read_stored_records(tmp_path, "items") == [items[0], items[2], Item("t2", available=False)]
    assert not list((tmp_path / "recommendations").iterdir())


def test_a_trimmed_topic_is_reported_and_a_recreated_one_is_read_from_its_start(
    cluster, topics, produce_records, run_archive, tmp_path
):
    topic = topics.get_name("travel")
    run_archive()
    with cluster.open_producer() as producer, cluster.open_admin() as admin:
        for index in range(3):
            producer.send(topic, encode_record(Travel("u", f"old{index}", PAST_MS)), partition=0).get()
        admin.delete_records({TopicPartition(topic, 0): 2})
        assert run_archive().warnings == [f"Kafka dropped offsets 0 to 1 of {topic} partition 0 before this run"]
        admin.delete_topics([topic])
    wait_until(lambda: create_topics(cluster, topics))
    with cluster.open_producer() as producer:
        for index in range(4):
            producer.send(topic, encode_record(Travel("u", f"new{index}", PAST_MS)), partition=0)
    run_archive()
    assert [trip.item_id for trip in read_stored_records(tmp_path, "travel")] == [
        "new0",
        "new1",
        "new2",
        "new3",
        "old2",
    ]


def test_two_runs_cannot_share_a_directory(tmp_path):
    with store.open_store(tmp_path), pytest.raises(UserError, match="another archive run"), store.open_store(tmp_path):
        pass


@pytest.mark.parametrize(
    ("checkpoint", "cause"), [(b'{"format": 3}', "format 3"), (b"{", "damaged"), (None, "missing")]
)
def test_an_archive_with_an_unusable_checkpoint_is_not_modified(tmp_path, checkpoint, cause):
    part = tmp_path / "travel" / "2026-01-01.archive-00000000.parquet"
    part.parent.mkdir()
    part.touch()
    if checkpoint:
        (tmp_path / ".archive").mkdir()
        (tmp_path / ".archive" / "ledger.json").write_bytes(checkpoint)
    with pytest.raises(UserError, match=cause), store.open_store(tmp_path):
        pass
    assert part.exists()
