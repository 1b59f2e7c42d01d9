"""Standard error with `worker.log_format = "json"`. Each test starts a process, because logging is global state."""

import json
import os
import socket
import subprocess
import sys
from datetime import datetime, timedelta

import pytest

pytestmark = pytest.mark.slow

JSON_ENV = {"TRIPCAST_WORKER__LOG_FORMAT": "json"}
# A command that uses every way of writing to standard error, and then crashes.
PROGRAM = """
import logging, sys, warnings
from tripcast.cli import app, main
from tripcast.terminal import make_progress_printer

@app.command()
def write(config: str = ""):
    make_progress_printer()('100% of "Zürich"')
    make_progress_printer(quiet=True)("hidden")
    print("warning: first\\nsecond", file=sys.stderr)
    warnings.warn("deprecated")
    logging.getLogger("library").warning("hidden")
    logging.getLogger("library").error("failed", extra={"key": "a-user-id"})
    print("result")
    raise RuntimeError("a defect")

main()
"""


def run_python(*arguments, **env):
    return subprocess.run([sys.executable, *arguments], env=os.environ | env, capture_output=True, text=True)


def parse_records(result):
    return [json.loads(line) for line in result.stderr.splitlines()]


def test_progress_warnings_and_a_crash_are_json_records_and_results_are_unchanged(tmp_path):
    (tmp_path / "json.toml").write_text('worker.log_format = "json"')
    result = run_python("-c", PROGRAM, "write", "--config", tmp_path / "json.toml")
    assert (result.returncode, result.stdout) == (1, "result\n")
    progress, printed, warned, library, crash = records = parse_records(result)
    assert [record["level"] for record in records] == ["INFO", "WARNING", "WARNING", "ERROR", "CRITICAL"]
    assert progress.keys() == {"timestamp", "level", "logger", "message", "elapsed_s"}
    assert datetime.fromisoformat(progress["timestamp"]).utcoffset() == timedelta(0)
    assert (progress["message"], printed["message"]) == ('100% of "Zürich"', "first\nsecond")
    assert "UserWarning: deprecated" in warned["message"]
    assert library["logger"] == "library" and "a-user-id" not in result.stderr
    assert crash["exception"].endswith("RuntimeError: a defect")


def test_the_default_format_is_text():
    result = run_python("-c", PROGRAM, "write")
    assert result.returncode == 1 and 's] 100% of "Zürich"\nwarning: first\n' in result.stderr
    assert result.stderr.endswith("RuntimeError: a defect\n")


def test_an_invalid_setting_is_reported_as_json_without_its_value():
    result = run_python("-m", "tripcast", "worker", TRIPCAST_HTTP__TOKEN="hunter2", **JSON_ENV)
    (record,) = parse_records(result)
    assert (result.returncode, record["level"]) == (2, "ERROR")
    assert record["message"].startswith("TRIPCAST_HTTP__TOKEN: ") and "hunter2" not in result.stderr


@pytest.mark.parametrize("command", ["topics create", "worker --port 0"])
def test_a_connection_failure_is_one_record_with_its_cause(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIPCAST_STATE", str(tmp_path))
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        arguments = *command.split(), "--broker", f"127.0.0.1:{closed_socket.getsockname()[1]}"
        result = run_python("-m", "tripcast", *arguments, TRIPCAST_KAFKA__CONNECT_SECONDS="0.3", **JSON_ENV)
    (record,) = parse_records(result)
    assert (result.returncode, record["level"]) == (2, "ERROR") and "refused" in record["message"].lower()
