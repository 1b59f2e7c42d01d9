"""Starts `tripcast worker` processes and monitors them, for tests and benchmarks."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from prometheus_client.parser import text_string_to_metric_families

from streams.settings import TopicSettings

TIMEOUT_S = 240
DEBUG_LEVEL_PROGRAM = ("-c", "import logging, tripcast.cli; logging.basicConfig(level='DEBUG'); tripcast.cli.main()")


class WorkerProcess:
    """`settings` are named like environment variables: `worker__cold_only=True`. The log is `<state_directory>.log`."""

    def __init__(
        self,
        broker: str,
        topics: TopicSettings,
        models_directory: Path,
        state_directory: Path,
        env: Mapping[str, str] | None = None,
        program: Sequence[str] = ("-m", "tripcast"),
        **settings: object,
    ) -> None:
        self.state_directory, self.log_file = state_directory, state_directory.with_name(f"{state_directory.name}.log")
        settings = {f"topics__{name}": value for name, value in topics if value is not None} | settings
        settings_env = {f"TRIPCAST_{name.upper()}": str(value) for name, value in settings.items()}
        self._env = {**os.environ, "TRIPCAST_HTTP__PORT": "0", **settings_env, **(env or {})}
        self._command = [
            sys.executable,
            *program,
            "worker",
            "--broker",
            broker,
            "--models",
            models_directory,
            "--state",
            state_directory,
        ]
        self.start()

    def start(self) -> None:
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("ab") as log:
            self._log_offset = log.tell()
            self.process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)

    @property
    def log(self) -> str:
        """The worker's output since its last start."""
        return self.log_file.read_bytes()[self._log_offset :].decode(errors="replace")

    @property
    def url(self) -> str:
        return self.wait_until(lambda: re.search(r"listening on (\S+)\n", self.log))[1]

    def get(self, path: str) -> tuple[int, bytes]:
        try:
            with urllib.request.urlopen(self.url + path, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()
        except OSError as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(15)  # an exiting worker may not have logged the cause yet
            raise RuntimeError(
                f"GET {path} got no response from the worker (exit code {self.process.returncode}):\n{self.log}"
            ) from error

    def get_json(self, path: str) -> Any:
        return json.loads(self.get(path)[1])

    def get_metrics(self) -> dict[str, float]:
        """By sample name, such as `tripcast_events_total`. Of samples that differ only in labels, the last."""
        families = text_string_to_metric_families(self.get("/metrics")[1].decode())
        return {sample.name: sample.value for family in families for sample in family.samples}

    def is_ready(self) -> bool:
        return self.get("/ready")[0] == 200

    def wait_until_ready(self) -> Self:
        self.wait_until(self.is_ready)
        return self

    def wait_until(self, condition: Callable[[], Any], timeout_s: float = TIMEOUT_S) -> Any:
        """Poll `condition()` and return its first truthy value. Raises, with the log, if the worker exits."""
        deadline = time.monotonic() + timeout_s
        while not (value := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"the worker exited (code {self.process.returncode}) or the condition timed out "
                    f"after {timeout_s} s:\n{self.log}"
                )
            time.sleep(0.1)
        return value

    def suspend(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def stop(self) -> int:
        """SIGTERM. Returns the exit code."""
        self.process.terminate()
        return self.process.wait(TIMEOUT_S)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
