import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from model.artifacts.registry import Registry
from model.errors import UserError
from offline.synthetic.events import generate_dataset
from tests.support.cli import FAST_TRAINING_ENV, run_tripcast

SCRIPT = Path(__file__).parents[2] / "offline" / "retrain.py"


@pytest.fixture
def registry(models_dir, tmp_path):
    return Registry(shutil.copytree(models_dir, tmp_path / "models"))


@pytest.mark.parametrize("files", [{}, {"travel.csv": "user_id,item_id,ts\n"}])
@pytest.mark.parametrize("check", ["--check", "--no-check"])
def test_an_empty_log_gives_a_clear_message_and_the_live_model_stays(registry, tmp_path, files, check):
    """Gorse 325."""
    (data_directory := tmp_path / "data").mkdir()
    for name, text in files.items():
        (data_directory / name).write_text(text)
    initial_pointer = registry.read_pointer()
    with pytest.raises(UserError, match="no travel events and no reviews"):
        run_tripcast("retrain", "--data", data_directory, "--models", registry.directory, check)
    assert registry.read_pointer() == initial_pointer and registry.list_versions() == [initial_pointer.live]


def test_without_new_cases_a_checked_retrain_prints_one_waiting_line_and_succeeds(registry, world_dir):
    result = run_tripcast("retrain", "--data", world_dir, "--models", registry.directory, "--check", "--quiet")
    assert result.exit_code == 0
    assert (
        result.output
        == f"waiting: {registry.read_pointer().live} stays; 0 cases are newer than it, and a check needs 200\n"
    )


@pytest.mark.slow
def test_the_script_runs_the_command_and_exits_busy_during_another_retrain(registry, world_dir, tmp_path):
    command = [sys.executable, SCRIPT, "--data", world_dir, "--models", registry.directory]
    with registry.lock_retraining():
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (4, f"busy: another retrain is running on {registry.directory}\n")


@pytest.mark.slow
def test_a_deleted_user_leaves_no_trace_in_the_next_bundle(tmp_path):
    """The bundle is byte-identical whatever the deleted user's events were."""
    generate_dataset(original := tmp_path / "original", user_count=60)
    user = pl.read_parquet(original / "reviews.parquet")["user_id"][0]
    modified = shutil.copytree(original, tmp_path / "other")
    for path in modified.glob("[!i]*.parquet"):
        event_columns = pl.exclude("user_id", "ts")
        swapped = pl.when(pl.col("user_id") == user).then(event_columns.reverse()).otherwise(event_columns)
        pl.read_parquet(path).with_columns(swapped).write_parquet(path)

    def train_and_get_checksums(data_directory):
        result = run_tripcast("retrain", "--data", data_directory, "--models", tmp_path / "models", **FAST_TRAINING_ENV)
        assert result.stdout.startswith("published: ") and "reading" in result.stderr
        return Registry(tmp_path / "models").load_live_bundle().manifest.checksums

    assert train_and_get_checksums(original) != train_and_get_checksums(modified)
    for data_directory in (original, modified):
        (data_directory / "users.jsonl").write_text(f'{{"user_id": "{user}", "deleted": true}}\n')
    assert train_and_get_checksums(original) == train_and_get_checksums(modified)


@pytest.mark.slow
def test_fewer_users_than_shards_can_be_trained_on(tmp_path):
    rows = [f"u{index % 2},item{index % 7},{1_700_000_000 + index}" for index in range(9_000)]
    (tmp_path / "travel.csv").write_text("\n".join(["user_id,item_id,ts", *rows]))
    env = FAST_TRAINING_ENV | {"TRIPCAST_EXECUTION__EVENTS_PER_SHARD": "1000"}
    assert run_tripcast("retrain", "--data", tmp_path, "--models", tmp_path / "models", **env).exit_code == 0
    sizes = Registry(tmp_path / "models").load_live_bundle().manifest.sizes
    assert (sizes["users"], sizes["travel_events"]) == (2, 9_000)


def test_a_retrain_soon_after_an_interrupted_one_resumes_instead_of_archiving(world_dir, tmp_path, monkeypatch):
    archive_calls = []

    def archive_topics(*_, **__):
        archive_calls.append(time.time())
        return SimpleNamespace(format_summary=lambda: "archived")

    def crash(*_):
        raise MemoryError

    def run_retrain():
        with pytest.raises(MemoryError):
            run_tripcast(
                "retrain", "--archive", "--data", world_dir, "--models", tmp_path, "--work-dir", tmp_path / ".w"
            )
        return len(archive_calls)

    monkeypatch.setattr("streams.archive.copying.archive_topics", archive_topics)
    monkeypatch.setattr("offline.nightly.publishing.Publisher.retrain_with_check", crash)
    assert (run_retrain(), run_retrain()) == (1, 1)
    for path in tmp_path.glob(".w/*/*"):
        os.utime(path, (time.time() - 7 * 3600,) * 2)
    assert run_retrain() == 2
