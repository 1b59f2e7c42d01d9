"""Submits the tasks of a pipeline to an executor, which schedules and retries them."""

import pickle
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from model.storage.locations import Location
from offline.execution.executors import TaskExecutor
from offline.execution.progress import REPORT_INTERVAL_S, ProgressTracker, Stage
from offline.execution.results import Checkpoint, InMemory, OutputWriter, Result, ResultSequence
from offline.execution.serialization import serialize_value


@dataclass(frozen=True)
class Task:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    checkpoint: Checkpoint[Any] | None

    def compute_value(self) -> Any:
        return self.function(*(value.load_value() if isinstance(value, Result) else value for value in self.arguments))


def _execute_task(content: bytes) -> float:
    """Save the value of a serialized `Task`, and return the seconds that this took."""
    task, started_at = pickle.loads(content), time.monotonic()
    task.checkpoint.save_value(task.compute_value())
    return time.monotonic() - started_at


class _RunningTask(NamedTuple):
    future: Future[float]
    stage: Stage
    cost: float


class StageRunner:
    """A task is a deterministic function that does not modify its arguments. It gets a `Result` argument's value.

    Submitting a task blocks until its arguments are ready. Its checkpoint is named by the order of submission, so a run
    with the same inputs skips the tasks in `finished_keys`. With no `directory`, tasks run at once and in memory.
    """

    def __init__(
        self,
        on_progress: Callable[[str], None] = lambda _: None,
        directory: Location | None = None,
        executor: TaskExecutor | None = None,
        finished_keys: Collection[str] = (),
        ray_train_workers: int = 0,
    ) -> None:
        self.directory, self.executor, self.ray_train_workers = directory, executor, ray_train_workers
        self.parallelism = executor.parallelism if executor else 1
        self.progress = ProgressTracker(on_progress, self.parallelism)
        self._finished_keys, self._task_numbers = frozenset(finished_keys), count()
        self._running_tasks: dict[str, _RunningTask] = {}

    def submit[Value](self, stage: Stage, function: Callable[..., Value], *arguments: Any) -> Result[Value]:
        return self._submit_task(stage, self.progress.start_tasks(stage, 1, True), function, arguments)

    def map[Value](
        self, stage: Stage, function: Callable[..., Value], inputs: Iterable[Any], *arguments: Any
    ) -> ResultSequence[Value]:
        """One task for each of `inputs`, which precedes `arguments`."""
        inputs = inputs.results if isinstance(inputs, ResultSequence) else list(inputs)
        cost = self.progress.start_tasks(stage, len(inputs), True)
        return ResultSequence([self._submit_task(stage, cost, function, (first, *arguments)) for first in inputs])

    def reduce[Value](self, stage: Stage, function: Callable[..., Value], *arguments: Any) -> Result[Value]:
        """Like `submit`, for a further task of a stage that `map` or `submit` starts."""
        return self._submit_task(stage, self.progress.start_tasks(stage, 1, False), function, arguments)

    def run_in_driver[Value](self, stage: Stage, function: Callable[..., Value], *arguments: Any) -> Result[Value]:
        """Like `submit`, for a task that starts its own work on the executor's cluster."""
        return self._submit_task(stage, self.progress.start_tasks(stage, 1, True), function, arguments, False)

    def create_writer(self) -> OutputWriter:
        return OutputWriter(self.directory, f"{next(self._task_numbers):06}-output")

    def load[Value](self, result: Result[Value]) -> Value:
        self.wait_for(result)
        return result.load_value()

    def wait_for(self, *values: Any) -> None:
        """Wait for the results among `values`. Raises the error of any task that fails meanwhile."""
        for key in (key for value in values if isinstance(value, Result | ResultSequence) for key in value.list_keys()):
            while key in self._running_tasks:
                # Executors start tasks in the order of submission.
                unfinished = [task.stage for task in self._running_tasks.values() if not task.future.done()]
                self.progress.report_stages(unfinished[: self.parallelism])
                wait([task.future for task in self._running_tasks.values()], REPORT_INTERVAL_S, FIRST_COMPLETED)
                for finished_key in [key for key, task in self._running_tasks.items() if task.future.done()]:
                    future, stage, cost = self._running_tasks.pop(finished_key)
                    assert self.executor
                    self.progress.finish_task(stage, cost, self.executor.get_result(future))

    def _submit_task[Value](
        self,
        stage: Stage,
        cost: float,
        function: Callable[..., Value],
        arguments: tuple[Any, ...],
        is_remote: bool = True,
    ) -> Result[Value]:
        key = f"{next(self._task_numbers):06}-{function.__name__}"
        checkpoint: Checkpoint[Value] | None = None if self.directory is None else Checkpoint(self.directory, key)
        task = Task(function, arguments, checkpoint)
        if checkpoint and key in self._finished_keys:
            self.progress.finish_task(stage, cost, None)
        elif checkpoint and self.executor and is_remote:
            self.wait_for(*arguments)
            future = self.executor.submit_task(partial(_execute_task, bytes(serialize_value(task))))
            self._running_tasks[key] = _RunningTask(future, stage, cost)
        else:
            self.wait_for(*arguments)
            self.progress.report_stages([stage])
            started_at, value = time.monotonic(), task.compute_value()
            if checkpoint:
                checkpoint.save_value(value)
            self.progress.finish_task(stage, cost, time.monotonic() - started_at)
            return checkpoint or InMemory(value)
        return checkpoint
