"""The directory of one run's checkpoints. They hold users' events, so none outlives its use by more than a day."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from model.storage.clients import translate_errors
from model.storage.directories import remove_tree
from model.storage.locations import Location, open_store

MAX_IDLE_TIME = timedelta(days=1)
_NAME_PATTERN = re.compile(r"([a-z]+-[0-9a-f]{16})-[0-9a-f]{16}")


class RunDirectory:
    """Runs with the same `command` and `target` never overlap. `inputs` describes all that determines their results."""

    def __init__(self, work_directory: Location, command: str, target: str, inputs: str) -> None:
        self._work_directory, self._prefix = work_directory, f"{command}-{xxh3_64_hexdigest(target.encode())}"
        self.location = work_directory / f"{self._prefix}-{xxh3_64_hexdigest(inputs.encode())}"

    def create(self) -> None:
        """Also removes the checkpoints that no run can resume from, this run's included if they have expired."""
        for entry in self._list_entries():
            if match := _NAME_PATTERN.fullmatch(entry.name):
                is_outdated = match[1] == self._prefix and entry.name != self.location.name
                if is_outdated or (_get_idle_time(entry) or timedelta()) > MAX_IDLE_TIME:
                    remove_tree(entry)
        if isinstance(self.location, Path):
            self.location.mkdir(0o700, parents=True, exist_ok=True)

    def exists_for_any_inputs(self) -> bool:
        return any(entry.name.startswith(self._prefix) for entry in self._list_entries())

    def list_keys(self) -> list[str]:
        return list(_list_write_times(self.location))

    def get_idle_time(self) -> timedelta | None:
        """The time since the last checkpoint; None if there is none."""
        return _get_idle_time(self.location)

    def remove(self) -> None:
        remove_tree(self.location)

    def _list_entries(self) -> list[Location]:
        return [*self._work_directory.iterdir()] if self._work_directory.is_dir() else []


def _list_write_times(directory: Location) -> dict[str, datetime]:
    if not directory.is_dir():
        return {}
    with translate_errors("list", directory):
        return {entry["path"]: entry["last_modified"] for entry in open_store(directory).list().collect()}


def _get_idle_time(directory: Location) -> timedelta | None:
    write_times = _list_write_times(directory).values()
    return datetime.now(UTC) - max(write_times) if write_times else None
