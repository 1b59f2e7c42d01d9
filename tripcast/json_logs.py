"""JSON logs: each log record, and any other text that Python writes to standard error, is one JSON object on a line."""

import io
import logging
import re
import sys
from collections.abc import Buffer
from typing import Any, TextIO

from pythonjsonlogger.json import JsonFormatter

_FIELD_NAMES = ("timestamp", "level", "logger", "message", "elapsed_s", "exception")
_PACKAGE_NAMES = ("tripcast", "streams", "offline", "model")
_LEVEL_PREFIX = re.compile(r"(error|warning): ", re.IGNORECASE)


class _Formatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        # A library can attach anything to a record as `extra`, including a message's key and value.
        return {name: log_data[name] for name in _FIELD_NAMES if name in log_data}


class _LoggingWriter(io.RawIOBase):
    """Logs each write as a warning, or as an error if it starts with `error: `."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Buffer) -> int:
        if text := bytes(data).decode(errors="replace").strip():
            level_name = "WARNING"
            if prefix := _LEVEL_PREFIX.match(text):
                level_name, text = prefix[1].upper(), text[prefix.end() :]
            logging.getLogger("tripcast.stderr").log(logging.getLevelNamesMapping()[level_name], "%s", text)
        return memoryview(data).nbytes


def _is_reported(record: logging.LogRecord) -> bool:
    """A filter, not logger levels, because `streams.kafka.clients` reads the records that kafka-python logs."""
    package_name = record.name.partition(".")[0]
    if package_name in ("aiokafka", "kafka"):  # they log every retry of a failure that Tripcast reports once
        return record.levelno >= logging.CRITICAL
    return package_name in _PACKAGE_NAMES or record.levelno >= logging.ERROR


def enable_json_logs() -> None:
    """Replace the root logger's handlers and `sys.stderr`, for the rest of the process."""
    handler = logging.StreamHandler(sys.stderr)
    renamed_fields = {"levelname": "level", "name": "logger", "exc_info": "exception"}
    handler.setFormatter(_Formatter(["levelname", "name", "message"], rename_fields=renamed_fields, timestamp=True))
    handler.addFilter(_is_reported)
    logging.basicConfig(handlers=[handler], force=True)
    for package_name in _PACKAGE_NAMES:
        logging.getLogger(package_name).setLevel(logging.INFO)
    writer = io.BufferedWriter(_LoggingWriter(sys.stderr))
    sys.stderr = io.TextIOWrapper(writer, encoding="utf-8", errors="backslashreplace", line_buffering=True)


def are_json_logs_enabled() -> bool:
    return any(isinstance(handler.formatter, _Formatter) for handler in logging.getLogger().handlers)
