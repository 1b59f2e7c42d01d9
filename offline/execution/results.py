"""Handles to task results. A handle is small, so tasks receive handles and load only what they use."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from model.errors import UserError
from model.storage.clients import translate_errors
from model.storage.locations import Location, open_store
from offline.execution.serialization import read_value, serialize_value


class Result[Value](ABC):
    @abstractmethod
    def load_value(self) -> Value:
        """The task must have finished. In the driver, use `StageRunner.load`, which waits for it."""

    def list_keys(self) -> list[str]:
        """The checkpoints that `load_value` reads."""
        return []

    def select_field(self, name: str) -> Result[Any]:
        return _Field(self, name)


@dataclass(frozen=True)
class InMemory[Value](Result[Value]):
    value: Value

    def load_value(self) -> Value:
        return self.value


@dataclass(frozen=True)
class Checkpoint[Value](Result[Value]):
    """One object in a run's directory. It is written atomically, so one that exists is complete."""

    directory: Location
    key: str

    def save_value(self, value: Value) -> None:
        with translate_errors("write", self.directory / self.key):
            open_store(self.directory).put(self.key, serialize_value(value))

    def load_value(self) -> Value:
        try:
            with (self.directory / self.key).open("rb") as file:
                return read_value(file)
        except (FileNotFoundError, EOFError, pickle.UnpicklingError) as error:
            cause = "it does not exist" if isinstance(error, FileNotFoundError) else error
            raise UserError(
                f"cannot load the checkpoint {self.directory / self.key}: {cause}. Every node must reach the work "
                "directory at that location. The next run starts from the beginning"
            ) from None

    def list_keys(self) -> list[str]:
        return [self.key]


@dataclass(frozen=True)
class _Field(Result[Any]):
    source: Result[Any]
    name: str

    def load_value(self) -> Any:
        return getattr(self.source.load_value(), self.name)

    def list_keys(self) -> list[str]:
        return self.source.list_keys()


class ResultSequence[Value](Sequence[Value]):
    """A sequence that loads each value when it is accessed, so iterating holds one in memory."""

    def __init__(self, results: Iterable[Result[Value]]) -> None:
        self.results = list(results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: Any) -> Any:
        return ResultSequence(self.results[index]) if isinstance(index, slice) else self.results[index].load_value()

    def list_keys(self) -> list[str]:
        return [key for result in self.results for key in result.list_keys()]

    def select_field(self, name: str) -> ResultSequence[Any]:
        return ResultSequence(result.select_field(name) for result in self.results)


@dataclass(frozen=True)
class OutputWriter:
    """Stores the outputs of a task that has too many to return. With no `directory`, they stay in memory."""

    directory: Location | None
    key_prefix: str

    def store_value[Value](self, index: int, value: Value) -> Result[Value]:
        """A retried task overwrites the output `index` of its earlier attempt."""
        if self.directory is None:
            return InMemory(value)
        checkpoint = self.get_checkpoint(index)
        checkpoint.save_value(value)
        return checkpoint

    def get_checkpoint(self, index: int) -> Checkpoint[Any]:
        assert self.directory
        return Checkpoint(self.directory, f"{self.key_prefix}.{index}")
