"""Pickles task results. Loading builds data classes and arrays only, so a modified checkpoint cannot run code."""

import copy
import dataclasses
import io
import pickle
import tempfile
from pathlib import Path
from typing import IO, Any

import msgspec

from model.artifacts.index import ItemIndex
from model.records.record_types import Campaign, Item, Record, Request, Review, User

# The records that tasks exchange, of those with a timestamp.
_RECORD_TEMPLATES: dict[type, Record] = {
    type(record): record
    for record in (Item("-"), Review("-", "-", 0), User("-"), Request("-"), Campaign("-", 0, deleted=True))
}
_ALLOWED_NAMES = {
    "msgspec._utils": {"rebuild"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "pathlib": {"PosixPath", "WindowsPath"},
    "polars.series.series": {"Series"},
    "scipy.sparse._csr": {"csr_array"},
    __name__: {"_restore_index", "_restore_record"},
}


def serialize_value(value: object) -> memoryview:
    _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getbuffer()


def read_value(file: IO[bytes]) -> Any:
    return _Unpickler(file).load()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Record) and type(value) in _RECORD_TEMPLATES:
            return _restore_record, (type(value), msgspec.structs.astuple(value))
        if isinstance(value, ItemIndex):
            return _restore_index, (bytes(value.content), value.width, value.search_k)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _ALLOWED_NAMES.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(("model.", "offline.")):
            found = super().find_class(module, name)
            is_class = isinstance(found, type) and found.__module__ == module
            if is_class and (dataclasses.is_dataclass(found) or issubclass(found, tuple | msgspec.Struct)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not a data class or an array")


def _restore_record(record_type: type[Record], values: tuple[Any, ...]) -> Record:
    """Bypasses the constructor, which would infer the unit of `ts` again."""
    record = copy.copy(_RECORD_TEMPLATES[record_type])
    for name, value in zip(record_type.__struct_fields__, values, strict=True):
        setattr(record, name, value)
    return record


def _restore_index(content: bytes, width: int, search_k: int) -> ItemIndex:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        return ItemIndex(Path(file.name), width, search_k)
