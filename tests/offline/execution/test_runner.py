import os
import pickle
import signal
import time
from datetime import timedelta

import numpy as np
import pytest

from model.errors import UserError
from model.records.record_types import Item, Review
from model.storage.locations import parse_location
from offline.execution import progress
from offline.execution.errors import TaskLostError
from offline.execution.executors import ProcessExecutor
from offline.execution.progress import ProgressTracker, Stage
from offline.execution.results import Checkpoint
from offline.execution.runner import StageRunner
from offline.execution.work_directory import RunDirectory

STAGE = Stage("stage")


def test_a_second_run_skips_the_finished_tasks(tmp_path, monkeypatch):
    calls = []

    def square(value):
        calls.append(value)
        if calls == [1, 2, 3]:
            raise KeyboardInterrupt
        return value**2

    def run_pipeline():
        runner = StageRunner(directory=tmp_path, finished_keys=os.listdir(tmp_path))
        return runner.load(runner.reduce(STAGE, sum, runner.map(STAGE, square, [1, 2, 3, 4])))

    with pytest.raises(KeyboardInterrupt):
        run_pipeline()
    assert run_pipeline() == 30 and calls == [1, 2, 3, 3, 4]


def test_a_checkpoint_keeps_timestamps_that_a_constructor_would_read_as_seconds(tmp_path):
    value = [Item("a", ts=5), Review("u", "a", 4, ts=7)]
    (checkpoint := Checkpoint(tmp_path, "key")).save_value(value)
    assert checkpoint.load_value() == value and value[0].ts == 5_000


@pytest.mark.parametrize("function", [os.mkdir, np.save, parse_location])
def test_a_checkpoint_cannot_call_a_function(tmp_path, function):
    class Call:
        def __reduce__(self):
            return function, (str(tmp_path / "created"),)

    (tmp_path / "key").write_bytes(pickle.dumps(Call()))
    with pytest.raises(UserError, match="is not a data class or an array"):
        Checkpoint(tmp_path, "key").load_value()
    assert os.listdir(tmp_path) == ["key"]


def test_a_truncated_or_missing_checkpoint_is_named(tmp_path):
    (tmp_path / "truncated").write_bytes(pickle.dumps(np.arange(100))[:200])
    for key in ("truncated", "missing"):
        with pytest.raises(UserError, match=f"cannot load the checkpoint .*{key}"):
            Checkpoint(tmp_path, key).load_value()


@pytest.mark.slow
def test_processes_report_a_task_s_own_error_and_their_own_death(tmp_path):
    runner = StageRunner(directory=tmp_path, executor=ProcessExecutor(1))
    try:
        with pytest.raises(UserError, match="ftp:// is not supported"):
            runner.load(runner.submit(STAGE, parse_location, "ftp://a/b"))
        process_id = runner.submit(STAGE, os.getpid)
        assert runner.load(process_id) != os.getpid()
        with pytest.raises(TaskLostError, match="fewer --jobs"):
            runner.load(runner.submit(STAGE, os.kill, process_id, int(signal.SIGKILL)))
    finally:
        runner.executor.stop_tasks()


def test_starting_a_run_removes_only_checkpoints_that_no_run_can_use(tmp_path):
    names = {
        "same": ("retrain", "models", "today"),
        "outdated": ("retrain", "models", "yesterday"),
        "other": ("retrain", "other models", "yesterday"),
        "expired": ("export", "lists", "yesterday"),
    }
    runs = {name: RunDirectory(tmp_path, *arguments) for name, arguments in names.items()}
    for directory in (tmp_path / "unrelated", *(run.location for run in runs.values())):
        Checkpoint(directory, "key").save_value(1)
    for directory in (tmp_path / "unrelated", runs["expired"].location):
        os.utime(directory / "key", (time.time() - 25 * 3600,) * 2)
    runs["same"].create()
    assert set(tmp_path.iterdir()) == {tmp_path / "unrelated", runs["same"].location, runs["other"].location}
    assert runs["same"].list_keys() == ["key"] and runs["same"].get_idle_time() < timedelta(minutes=5)

    (new_run := RunDirectory(tmp_path, "evaluate", "report", "today")).create()
    assert new_run.location.stat().st_mode & 0o777 == 0o700


def test_the_time_left_follows_the_measured_speed_and_excludes_resumed_tasks(monkeypatch):
    now, lines, stage = [0.0], [], Stage("training", seconds_per_million_events=1000)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    tracker = ProgressTracker(lines.append)
    tracker.expect_stages([stage], 4_000_000)
    cost = tracker.start_tasks(stage, 4, is_expected=True)
    tracker.finish_task(stage, cost, None)
    tracker.report_stages([stage])
    now[0] = 3000
    tracker.finish_task(stage, cost, 3000)
    tracker.report_stages([stage])
    assert lines == [
        "training (1 of 4 tasks done); about 50 min left",
        "training (2 of 4 tasks done); about 99 min left",
    ]
