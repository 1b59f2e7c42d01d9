"""A chunk of rows, which the normalizer sees as named columns whatever its format, and its form as a frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import msgspec
import polars as pl

from offline.data.normalization.values import CAUSE_COLUMN, LINE_COLUMN, VALUE_COLUMN

ATTRIBUTES_COLUMN = "attributes_json"
"""The column in which the archive stores free-form attributes, as one JSON object."""

ColumnFunction = Callable[[pl.DataFrame], pl.DataFrame]
"""Keeps the rows of its column and their order. It returns the same object if it changes nothing."""
FunctionSelector = Callable[[Any], ColumnFunction | None]
"""Takes a column's dtype. None leaves the column as it is."""


class RowBatch(ABC):
    """A batch that `is_typed` distinguishes text from numbers and nulls."""

    def __init__(self, names: Iterable[str], line_numbers: pl.Series, is_typed: bool) -> None:
        self.names, self.line_numbers, self.is_typed = list(names), line_numbers, is_typed
        self.row_count = len(line_numbers)
        self.partition_names: list[str] = []
        self.cause_by_index: dict[int, str] = {}
        self.records: list[Any] | None = None
        """Set if every row was found valid as it is."""

    def get_original_lines(self) -> list[bytes] | None:
        """The JSON of each row as it is in the file, if no column has been renamed or changed."""
        return None

    def add_partitions(self, value_by_name: Mapping[str, str | None]) -> None:
        self._set_constants(value_by_name)
        self.names += value_by_name
        self.partition_names += value_by_name

    @abstractmethod
    def _set_constants(self, value_by_name: Mapping[str, str | None]) -> None: ...

    @abstractmethod
    def rename_columns(self, names: Sequence[str], field: str) -> None:
        """Name the first of `names` `field`."""

    @abstractmethod
    def drop_columns(self, names: Collection[str]) -> None: ...

    @abstractmethod
    def get_columns(self, name: str) -> Iterator[pl.DataFrame]:
        """The line numbers and values of the column `name`, as one frame for each type of value."""

    @abstractmethod
    def transform_column(self, name: str, select_function: FunctionSelector) -> None: ...

    @abstractmethod
    def list_distinct_values(self, name: str) -> list[Any]: ...

    @abstractmethod
    def has_nulls(self, name: str) -> bool: ...

    @abstractmethod
    def list_objects(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def to_frame(self) -> pl.DataFrame | None:
        """None if the values of a column do not share one scalar type, or a line of JSON exceeds MAX_BYTES."""

    @abstractmethod
    def get_max_row_bytes(self) -> int: ...

    @abstractmethod
    def encode_rows(self, rows: slice) -> list[bytes]:
        """The JSON object of each of `rows`. The batch must not change afterwards."""

    @abstractmethod
    def convert_rows(self, rows: slice, record_type: type) -> list[Any]:
        """Raises ValueError unless each of `rows` is a valid `record_type`."""

    def _add_causes(self, column: pl.DataFrame, indices: Sequence[int]) -> None:
        if CAUSE_COLUMN in column.columns:
            for position, cause in column.select(CAUSE_COLUMN).with_row_index().drop_nulls().iter_rows():
                self.cause_by_index.setdefault(indices[position], cause)


class FrameBatch(RowBatch):
    def __init__(self, frame: pl.DataFrame, is_typed: bool) -> None:
        super().__init__((name for name in frame.columns if name != LINE_COLUMN), frame[LINE_COLUMN], is_typed)
        self.frame = frame

    def _set_constants(self, value_by_name: Mapping[str, str | None]) -> None:
        self.frame = self.frame.with_columns(
            pl.lit(value, pl.String).alias(name) for name, value in value_by_name.items()
        )

    def rename_columns(self, names: Sequence[str], field: str) -> None:
        self.frame = self.frame.rename({names[0]: field})
        self.names[self.names.index(names[0])] = field

    def drop_columns(self, names: Collection[str]) -> None:
        if names:
            self.names = [name for name in self.names if name not in names]
            self.frame = self.frame[[LINE_COLUMN, *self.names]]

    def get_columns(self, name: str) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame([self.line_numbers, self.frame.get_column(name).alias(VALUE_COLUMN)])

    def transform_column(self, name: str, select_function: FunctionSelector) -> None:
        (column,) = self.get_columns(name)
        function = select_function(column[VALUE_COLUMN].dtype)
        if function and (result := function(column)) is not column:
            self._add_causes(result, range(column.height))
            self.frame = self.frame.with_columns(result[VALUE_COLUMN].alias(name))

    def list_distinct_values(self, name: str) -> list[Any]:
        return self.frame[name].unique().to_list()

    def has_nulls(self, name: str) -> bool:
        return self.frame[name].has_nulls()

    def list_objects(self) -> list[dict[str, Any]]:
        return self.frame.drop(LINE_COLUMN).to_dicts()

    def to_frame(self) -> pl.DataFrame:
        return self.frame

    def get_max_row_bytes(self) -> int:
        return max(map(len, self._lines), default=0)

    def encode_rows(self, rows: slice) -> list[bytes]:
        return self._lines[rows]

    def convert_rows(self, rows: slice, record_type: type) -> list[Any]:
        return get_decoder(record_type).decode_lines(b"\n".join(self._lines[rows]))

    @cached_property
    def _lines(self) -> list[bytes]:
        text = pl.struct(pl.exclude(LINE_COLUMN, ATTRIBUTES_COLUMN)).struct.json_encode()
        if self.frame.schema.get(ATTRIBUTES_COLUMN) == pl.String:
            members = pl.col(ATTRIBUTES_COLUMN).str.extract(r'(?s)^\s*\{\s*(".*)\}\s*$')
            text = pl.coalesce(pl.lit("{") + members + "," + text.str.slice(1), text)
        return self.frame.select(text.cast(pl.Binary)).to_series().to_list()


@cache
def get_decoder(record_type: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(record_type, strict=False)
