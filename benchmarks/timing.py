"""Runs a `tripcast` command in a subprocess, and measures its time and memory."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil

SAMPLE_INTERVAL_S = 0.1


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: int

    def __str__(self) -> str:
        return f"{self.seconds:8.2f} s {self.cpu_seconds:8.2f} CPU s {self.peak_mb:6} MB"


def run_timed(*arguments: object, **environment: str) -> ResourceUsage:
    return run_with_output(*arguments, **environment)[0]


def run_with_output(*arguments: object, **environment: str) -> tuple[ResourceUsage, str]:
    """Start-up is included. Peak memory is summed over the command's processes.

    It is at least the caller's, so callers should hold little memory.
    """
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        command = [sys.executable, "-m", "tripcast", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
        root, sampled_peak_bytes = psutil.Process(process.pid), 0
        with ThreadPoolExecutor(1) as executor:
            exit_future = executor.submit(os.wait4, process.pid, 0)
            while not wait([exit_future], SAMPLE_INTERVAL_S).done:
                sampled_peak_bytes = max(sampled_peak_bytes, _sum_resident_bytes(root))
        _, status, usage = exit_future.result()
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
        if process.returncode:
            raise RuntimeError(f"{' '.join(command[2:])} exited with {process.returncode}:\n{text[-3000:]}")
    peak_bytes = max(sampled_peak_bytes, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return ResourceUsage(round(seconds, 2), round(usage.ru_utime + usage.ru_stime, 2), peak_bytes >> 20), text


def _sum_resident_bytes(root: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return sum(process.memory_info().rss for process in (root, *root.children(recursive=True)))
    return 0


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """For generating data, whose memory would otherwise count towards the peak of every later command."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
