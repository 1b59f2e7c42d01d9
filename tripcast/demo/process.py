"""Runs a module as a process that exits with the demo, even if the demo is killed."""

import os
import runpy
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from model.errors import UserError

STOP_TIMEOUT_S = 20


@dataclass(frozen=True)
class ChildProcess:
    name: str
    process: subprocess.Popen[bytes]
    log_file: Path

    def read_output(self) -> str:
        return self.log_file.read_text(encoding="utf-8", errors="replace")

    def is_running(self) -> bool:
        """False after exit status 0. Raises UserError after any other status."""
        exit_status = self.process.poll()
        if exit_status:
            print(self.read_output()[-4000:], file=sys.stderr)
            raise UserError(f"the demo's {self.name} exited with status {exit_status}; its last output is above")
        return exit_status is None


@contextmanager
def run_child_process(
    arguments: Sequence[str], directory: Path, environment: Mapping[str, str]
) -> Iterator[ChildProcess]:
    """`arguments` are those of `python -m`."""
    name = arguments[-1]
    log_file = directory / f"{name}.log"
    with (
        log_file.open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-m", __name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=directory,
            env=environment,
            start_new_session=True,  # Only the demo receives Ctrl-C, and it stops its children in order.
        ) as process,
    ):
        try:
            yield ChildProcess(name, process, log_file)
        finally:
            try:
                process.terminate()
                process.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                pass
            finally:
                process.kill()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Nothing is ever written, so this returns when the demo's end of the pipe closes.
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
