"""One run of a command over a data directory: where its tasks execute, and where their checkpoints are."""

import os
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from platformdirs import user_cache_path

from model.errors import UserError
from model.storage.locations import Location, parse_location
from offline.data.data_directory import DataDirectory
from offline.data.event_reading import EVENT_STREAMS
from offline.data.partitioning import partition_directory
from offline.data.sharded_log import ShardedLog
from offline.execution.executors import ProcessExecutor, RayExecutor, TaskExecutor
from offline.execution.runner import StageRunner
from offline.execution.source_digest import compute_source_digest
from offline.execution.work_directory import RunDirectory
from offline.settings import ExecutionSettings

# With less data than this, starting processes takes longer than they save.
MIN_PARALLEL_BYTES = 2_000_000
MAX_DEFAULT_JOBS = 8  # each may need 2 GB


class ShardedRun:
    """A run can be resumed if it has a `resume_key`, which describes its inputs other than the data and `settings`.

    The caller then ensures that no two runs with the same `target` overlap.
    """

    def __init__(
        self,
        command: str,
        data: DataDirectory,
        categories: Collection[str] | None,
        settings: ExecutionSettings,
        target: Location | None = None,
        resume_key: str | None = None,
    ) -> None:
        self._data, self._categories, self._settings, self._is_resumable = data, categories, settings, bool(resume_key)
        self._parts = [part for stream in (*EVENT_STREAMS, "items") for part in data.list_parts(stream)]
        inputs = (
            [(str(part.path), part.fingerprint) for part in self._parts],
            (categories, settings.events_per_shard, settings.ray and settings.ray_train_workers),
            (resume_key, compute_source_digest()),
        )
        target_name = str(target.resolve()) if target and resume_key else uuid.uuid4().hex
        self._directory = RunDirectory(_find_work_directory(data.path, settings), command, target_name, repr(inputs))

    def was_interrupted_within(self, period: timedelta) -> bool:
        idle_time = self._directory.get_idle_time()
        return idle_time is not None and idle_time < period

    @contextmanager
    def open_log(self, on_progress: Callable[[str], None]) -> Iterator[ShardedLog]:
        """The checkpoints are removed at the end, unless the run was interrupted and can be resumed."""
        executor, keeps_checkpoints = self._create_executor(), False
        if not executor and not self._is_resumable and not self._is_large:
            yield self._read_log(StageRunner(on_progress))
            return
        try:
            self._directory.create()
            if finished_keys := self._directory.list_keys():
                on_progress(f"resuming from {len(finished_keys):,} checkpoints in {self._directory.location}")
            ray_train_workers = self._settings.ray_train_workers if self._settings.ray else 0
            yield self._read_log(
                StageRunner(on_progress, self._directory.location, executor, finished_keys, ray_train_workers)
            )
        except BaseException as error:
            keeps_checkpoints = self._is_resumable and not isinstance(error, UserError)
            raise
        finally:
            if executor:
                executor.stop_tasks()
            if not keeps_checkpoints:
                self._directory.remove()

    @property
    def _is_large(self) -> bool:
        return sum(part.byte_count for part in self._parts) >= MIN_PARALLEL_BYTES

    def _read_log(self, runner: StageRunner) -> ShardedLog:
        return partition_directory(runner, self._data, self._categories, self._settings.events_per_shard)

    def _create_executor(self) -> TaskExecutor | None:
        if self._settings.ray:
            return RayExecutor(self._settings.ray)
        job_count = self._settings.jobs or (min(os.process_cpu_count() or 1, MAX_DEFAULT_JOBS) if self._is_large else 1)
        return ProcessExecutor(job_count) if job_count > 1 else None


def has_unfinished_run(command: str, data_path: Location, settings: ExecutionSettings, target: Location) -> bool:
    """Whether a resumable run for `target` has left its directory. Unlike `ShardedRun`, this does not list the data."""
    work_directory = _find_work_directory(data_path, settings)
    return RunDirectory(work_directory, command, str(target.resolve()), inputs="").exists_for_any_inputs()


def _find_work_directory(data_path: Location, settings: ExecutionSettings) -> Location:
    if settings.work_directory:
        return parse_location(settings.work_directory).resolve()
    # Every node of a cluster must reach the data anyway.
    return parse_location(str(data_path.resolve())) / ".work" if settings.ray else user_cache_path("tripcast") / "work"
