"""The executors of tasks: a pool of local processes, or a Ray cluster.

A process imports this module before it limits its threads, so it must not import NumPy.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, redirect_stdout

from model.errors import UserError
from offline.execution.errors import TaskLostError

# Tasks are the unit of parallelism. One thread each also makes sums independent of the machine's core count.
THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
MAX_RAY_RETRIES = 5


class TaskExecutor(ABC):
    parallelism: int

    @abstractmethod
    def submit_task(self, task: Callable[[], float]) -> Future[float]: ...

    @abstractmethod
    def get_result(self, future: Future[float]) -> float:
        """Raises the task's own exception."""

    @abstractmethod
    def stop_tasks(self) -> None:
        """End the running tasks, and release the executor."""


class ProcessExecutor(TaskExecutor):
    def __init__(self, process_count: int) -> None:
        self.parallelism = process_count
        self._pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialize_process)

    def submit_task(self, task: Callable[[], float]) -> Future[float]:
        return self._pool.submit(task)

    def get_result(self, future: Future[float]) -> float:
        try:
            return future.result()
        except BrokenProcessPool:
            raise TaskLostError("a process was killed, perhaps for lack of memory; use fewer --jobs") from None

    def stop_tasks(self) -> None:
        self._pool.kill_workers()


def _initialize_process() -> None:
    os.environ.update(THREAD_LIMITS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver ends its processes

    def exit_with_driver() -> None:
        """The pool's processes would outlive a killed driver."""
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_driver, daemon=True).start()


class RayExecutor(TaskExecutor):
    """Ray runs a task again if its node is lost. Results are in the work directory, so they outlive their node."""

    def __init__(self, address: str) -> None:
        if address.startswith("ray://"):
            raise UserError("--ray takes the head's HOST:PORT or `auto`, on a node of the cluster, not a ray:// URL")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise UserError("--ray needs the `ray` extra: pip install 'tripcast[ray]'") from None
        try:
            ray.init(address, runtime_env={"env_vars": THREAD_LIMITS}, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"cannot connect to the Ray cluster at {address}: {error}") from None
        self._ray, self._run_task = ray, ray.remote(max_retries=MAX_RAY_RETRIES)(_run_task)
        self._exit_stack = ExitStack()
        # Ray prints its nodes' logs to standard output, which is for a command's result.
        self._exit_stack.enter_context(redirect_stdout(sys.stderr))
        self._exit_stack.callback(ray.shutdown)
        self.parallelism = max(int(ray.cluster_resources().get("CPU", 1)), 1)

    def submit_task(self, task: Callable[[], float]) -> Future[float]:
        return self._run_task.remote(task).future()

    def get_result(self, future: Future[float]) -> float:
        try:
            return future.result()
        except self._ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, UserError) else error) from None
        except self._ray.exceptions.RayError as error:
            raise TaskLostError(f"Ray could not finish a task: {str(error).strip().splitlines()[0]}") from None

    def stop_tasks(self) -> None:
        self._exit_stack.close()


def _run_task(task: Callable[[], float]) -> float:
    return task()
