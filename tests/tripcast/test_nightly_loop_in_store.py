"""The nightly loop on Apache Kafka, with the models and the archive only on an S3-compatible server."""

import json
import time

import polars as pl

from model.artifacts.registry import Registry
from model.records.record_types import User
from offline.data.data_directory import DataDirectory
from offline.data.event_log import EventLog
from offline.evaluation.labelled_requests import compute_split_time
from offline.synthetic.events import generate_dataset
from tests.fixtures.brokers import run_command
from tests.fixtures.workers import send_records
from tests.support.files import read_stream

SETTINGS = {
    "TRIPCAST_TRAINING__RANKING": "lhrm",
    "TRIPCAST_TRAINING__EPOCHS": "10",
    "TRIPCAST_NIGHTLY__MIN_CASES": "50",
}


def test_archive_retrain_swap_outage_rollback_and_deletion(
    cluster, topics, start_worker, object_store, store_url, tmp_path, monkeypatch
):
    source_directory, data_url, registry = tmp_path / "source", store_url / "data", Registry(store_url / "models")
    generate_dataset(source_directory, user_count=400, end_s=int(time.time()) - 3600)
    for stream in ("reviews", "users"):  # so that training is short
        (source_directory / f"{stream}.parquet").unlink()
    cutoffs = [compute_split_time(EventLog.from_directory(source_directory), share) for share in (0.4, 0.7)]
    (working_directory := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(working_directory)
    worker = start_worker(models=str(registry.directory))

    def run_in_store(*arguments):
        locations = {"TRIPCAST_DATA": str(data_url), "TRIPCAST_MODELS": str(registry.directory)}
        result = run_command(cluster, topics, *arguments, **SETTINGS | locations)
        assert result.exit_code == 0, result.output
        return result.stdout

    def get_served_version():
        return worker.get_json("/v1/users/anyone/recommendations").get("model")

    run_in_store("replay", "--data", source_directory, "--until", cutoffs[0])
    assert "the first model" in run_in_store("retrain", "--archive", "--quiet")
    first = registry.read_pointer().live
    worker.wait_until(lambda: get_served_version() == first)

    run_in_store("replay", "--data", source_directory, "--since", cutoffs[0], "--until", cutoffs[1])
    summary = run_in_store("retrain", "--archive", "--quiet")
    second = registry.read_pointer().live
    assert summary.startswith(f"published: {second}; checked against {first}")
    worker.wait_until(lambda: get_served_version() == second)

    with object_store.suspend():
        worker.wait_until(lambda: worker.get_metrics()["tripcast_model_store_up"] == 0)
        assert worker.is_ready() and get_served_version() == second
        assert worker.stop() == 0  # with a request to the store in flight
        worker.start()
        assert worker.wait_until(get_served_version) == second
        assert [report["version"] for report in worker.get_json("/v1/models")] == [second, first]

    assert run_in_store("models", "rollback") == f"{first} is live\n"
    worker.wait_until(lambda: get_served_version() == first)
    assert [line.split()[0] for line in run_in_store("models", "list").splitlines() if line[:2] == "20"] == [
        second,
        first,
    ]

    user_id = read_stream(DataDirectory(data_url), "travel")[0].user_id
    assert json.loads(run_in_store("export-user", user_id))["archive"]["travel"]
    send_records(cluster, topics, [User(user_id, deleted=True)])
    run_in_store("archive")
    archived_rows = json.loads(run_in_store("export-user", user_id))["archive"]
    assert {stream: len(rows) for stream, rows in archived_rows.items() if rows} == {"users": 1}

    run_in_store("export", "--out", tmp_path / "lists.parquet")
    lists = pl.read_parquet(tmp_path / "lists.parquet")
    assert set(lists["model"]) == {first} and user_id not in lists["user_id"]
    assert not list(working_directory.iterdir())
