"""Data stored by release 0.1.0 loads completely, and yields the same recommendations."""

import base64
import json
import shutil
from pathlib import Path
from unittest.mock import ANY
from urllib.parse import quote, urlencode

import polars as pl
import pytest

from model.artifacts.registry import Registry
from model.profiles import profile_rows
from offline.data.data_directory import DataDirectory
from streams.archive.copying import archive_topics
from streams.kafka.topics import create_topics
from streams.settings import ArchiveSettings
from tests.fixtures.brokers import make_unique_topics
from tests.fixtures.workers import wait_until_committed, wait_until_swept
from tests.support import audit
from tests.support.cli import run_tripcast

RELEASE_DIRECTORY = Path(__file__).with_name("release-0.1.0")
CENTURY_DAYS = 36_500
# Hotel reasons of the release that the user's own reviews contradict, by their first words, and those users.
USERS_BY_FALSE_REASON = {
    "Off the beaten track": {"u787", "u152", "u99", "u788", "u148", "u737", "u85", "undated"},
    "Lower priced, which": {"u152", "u11"},
    "Mid-priced": {"u11"},
    "Upmarket": {"u737", "u1"},
    "Priced apart from the rest": {"u8"},
    "Known for central": {"u787", "u85", "undated"},
    "Known for check": {"u787", "u737", "undated"},
    "Known for water": {"u787", "u437"},
    "Less about central": {"u152"},
    "Less about check": {"u1"},
    "Less about water": {"u8"},
}


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_same_lists(actual_lists, expected_lists):
    for actual, expected in zip(actual_lists, expected_lists, strict=True):
        expected["items"] = [pick | {"score": pytest.approx(pick["score"], abs=1.5e-4)} for pick in expected["items"]]
        for pick in actual["items"]:  # the release had no codes or parameters
            assert pick.pop("reason_code")
            pick.pop("reason_params", None)
        false_reasons = tuple(text for text, users in USERS_BY_FALSE_REASON.items() if expected["user_id"] in users)
        assert not any(pick["reason"].startswith(false_reasons) for pick in actual["items"])
        for pick in expected["items"]:
            if pick["reason"].startswith(false_reasons):
                pick["reason"] = ANY
        assert actual | {"sequence": 0} == expected | {"sequence": 0}


def run_recommend(data_directory, tmp_path):
    arguments = (
        "--models",
        RELEASE_DIRECTORY / "models",
        "--data",
        data_directory,
        "--requests",
        RELEASE_DIRECTORY / "requests.jsonl",
    )
    run_tripcast("recommend", *arguments, "--out", tmp_path / "lists.jsonl")
    return read_jsonl(tmp_path / "lists.jsonl")


def restore_topics(cluster, streams):
    topics = make_unique_topics(partitions=2)
    create_topics(cluster, topics)
    with cluster.open_producer() as producer:
        for stream in streams:
            for line in read_jsonl(RELEASE_DIRECTORY / f"{stream}.jsonl"):
                key, value = (line[name] and base64.b64decode(line[name]) for name in ("key", "value"))
                # The forwarded topic's retention would remove records with their old timestamps.
                timestamp = None if stream == "forwarded" else line["timestamp"]
                producer.send(topics.get_name(stream), value, key, partition=line["partition"], timestamp_ms=timestamp)
    return topics


def test_the_pointer_bundles_and_archive_give_the_same_lists_and_ratings(tmp_path):
    registry = Registry(RELEASE_DIRECTORY / "models")
    pointer = registry.read_pointer()
    assert (pointer.share, pointer.previous) == (0.25, (pointer.challenger,))
    assert registry.list_versions() == sorted([pointer.live, pointer.challenger])
    assert_same_lists(
        run_recommend(RELEASE_DIRECTORY / "archive", tmp_path), read_jsonl(RELEASE_DIRECTORY / "archive-lists.jsonl")
    )
    run_tripcast(
        "rate",
        "--models",
        registry.directory,
        "--pairs",
        RELEASE_DIRECTORY / "pairs.jsonl",
        "--out",
        tmp_path / "out.jsonl",
    )
    expected = read_jsonl(RELEASE_DIRECTORY / "ratings.jsonl")
    assert read_jsonl(tmp_path / "out.jsonl") == [pytest.approx(line, abs=1.5e-4) for line in expected]


def test_the_archive_migrates_with_every_row_and_without_its_coordinates(cluster, topics, tmp_path):
    def count_records(directory):
        streams = ("users", "behaviour", "location", "travel", "reviews", "items")
        return {stream: sum(map(len, DataDirectory(directory).read_records(stream))) for stream in streams}

    def read_users(directory):
        return pl.read_parquet(directory / "users").write_ndjson()

    migrated = shutil.copytree(RELEASE_DIRECTORY / "archive", tmp_path / "archive")
    archive_topics(cluster, topics, migrated, ArchiveSettings(retention_days=CENTURY_DAYS, lists_days=CENTURY_DAYS))
    assert count_records(migrated) == count_records(RELEASE_DIRECTORY / "archive")
    assert "48.856613" in read_users(RELEASE_DIRECTORY / "archive") and "48.856613" not in read_users(migrated)
    assert_same_lists(run_recommend(migrated, tmp_path), read_jsonl(RELEASE_DIRECTORY / "archive-lists.jsonl"))


@pytest.mark.parametrize("has_disk", [True, False])
def test_the_state_changelog_and_forwarded_records_give_the_same_profiles_and_lists(
    cluster, start_worker, tmp_path, has_disk
):
    topics = restore_topics(cluster, ["changelog", "items"] + ["forwarded"] * has_disk)
    if has_disk:
        shutil.copytree(RELEASE_DIRECTORY / "state", tmp_path / "worker")
    worker = start_worker(topics=topics, models=RELEASE_DIRECTORY / "models", worker__idle_days=CENTURY_DAYS)
    wait_until_committed(cluster, topics, worker)
    wait_until_swept(worker)
    assert (worker.log.count("restored 0 records") == 2) == has_disk and "rebuilt" not in worker.log

    served_lists = []
    for request in read_jsonl(RELEASE_DIRECTORY / "requests.jsonl"):
        served_lists.append(
            worker.get_json(f"/v1/users/{quote(request.pop('user_id'))}/recommendations?{urlencode(request)}")
        )
    assert_same_lists(served_lists, read_jsonl(RELEASE_DIRECTORY / "worker-lists.jsonl"))
    published, rows = audit.read_recommendations(cluster, topics), audit.read_changelog_rows(cluster, topics)
    for line in read_jsonl(RELEASE_DIRECTORY / "profiles.jsonl"):
        profile, expected = worker.get_json(f"/v1/users/{quote(line['user_id'])}"), line["profile"]
        if "events" in expected:  # the long-term tiers keep entries that the release evicted for the forwarded events
            profile["events"] = [
                event
                for event in profile["events"]
                if event in expected["events"] or event["kind"] not in ("shop", "location")
            ]
        assert profile == expected
        assert (published[line["user_id"]][-1] is None) == (line["user_id"] == "deleted")
    assert {row[0] for row in rows.values()} == {profile_rows.FORMAT}
    if has_disk:
        metrics = worker.get_metrics()
        assert metrics["tripcast_events_total"] == len(read_jsonl(RELEASE_DIRECTORY / "forwarded.jsonl")) - 1
        assert [
            response.request_id for response in audit.read_recommendations(cluster, topics, "responses")["frequent"]
        ] == ["r1"]
