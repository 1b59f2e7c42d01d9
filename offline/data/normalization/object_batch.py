"""A batch of JSON objects or mapped rows, which may differ in their names and in the type of each value."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import msgspec
import polars as pl

from model.records.record_types import MAX_BYTES
from offline.data.normalization.batches import FunctionSelector, RowBatch
from offline.data.normalization.values import LINE_COLUMN, VALUE_COLUMN

# Values of any other type pass to the decoder unchanged.
DTYPE_BY_TYPE: dict[type, Any] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    bytes: pl.Binary,
    Decimal: pl.Decimal,
    datetime: pl.Datetime,
    date: pl.Date,
}
_ENCODER = msgspec.json.Encoder(decimal_format="number")


class ObjectBatch(RowBatch):
    """Columns are extracted on demand and changed as lists. The objects are rebuilt only if they must be encoded."""

    def __init__(
        self,
        line_numbers: Sequence[int],
        names: Sequence[str],
        extract_values: Callable[[str], list[Any]],
        lines: list[bytes] | None = None,
        objects: list[dict[str, Any]] | None = None,
        is_typed: bool = True,
    ) -> None:
        """Either `lines`, the JSON of each object, or `objects` is required."""
        super().__init__(names, pl.Series(LINE_COLUMN, line_numbers, pl.Int64), is_typed)
        self._extract_values, self._lines, self._objects = extract_values, lines, objects
        self._columns: dict[str, list[Any]] = {}
        self._changed_names: dict[str, None] = {}
        self._removed_names: set[str] = set()

    @classmethod
    def from_objects(
        cls, line_numbers: Sequence[int], objects: list[Any], lines: list[bytes] | None = None, is_typed: bool = True
    ) -> ObjectBatch:
        first_names = objects[0] if objects else {}
        names = [*first_names, *sorted(set[str]().union(*objects).difference(first_names))]
        return cls(
            line_numbers, names, lambda name: list(map(dict.get, objects, repeat(name))), lines, objects, is_typed
        )

    def rename_columns(self, names: Sequence[str], field: str) -> None:
        """Each object takes the first of `names` for which it has a value."""
        values = self._get_values(names[0])
        for name in names[1:]:
            if None in values or "" in values:
                pairs = zip(values, self._get_values(name), strict=True)
                values = [fallback if value is None or value == "" else value for value, fallback in pairs]
        self.drop_columns(set(names) - {field})
        self._set_values(field, values)
        if field not in self.names:
            self.names.append(field)

    def drop_columns(self, names: Collection[str]) -> None:
        self.names = [name for name in self.names if name not in names]
        self._removed_names.update(names)

    def get_columns(self, name: str) -> Iterator[pl.DataFrame]:
        return (build_column() for _, _, build_column in self._split_by_type(name))

    def transform_column(self, name: str, select_function: FunctionSelector) -> None:
        for dtype, indices, build_column in self._split_by_type(name):
            function = select_function(dtype)
            if not function or (result := function(column := build_column())) is column:
                continue
            self._add_causes(result, indices)
            before, after = column[VALUE_COLUMN], result[VALUE_COLUMN]
            is_changed = before.is_not_null() & (before.dtype != after.dtype or before.ne_missing(after))
            if is_changed.any():
                values = self._get_values(name)
                for position, value in zip(is_changed.arg_true(), after.filter(is_changed), strict=True):
                    values[indices[position]] = value
                self._set_values(name, values)

    def list_distinct_values(self, name: str) -> list[Any]:
        try:
            return list(set(self._get_values(name)))
        except TypeError:  # a list or an object
            return self._get_values(name)

    def has_nulls(self, name: str) -> bool:
        return None in self._get_values(name) or "" in self._get_values(name)

    def get_original_lines(self) -> list[bytes] | None:
        return None if self._changed_names else self._lines

    def to_frame(self) -> pl.DataFrame | None:
        if self._lines and self.get_max_row_bytes() > MAX_BYTES:
            return None
        columns = [self._build_uniform_column(name) for name in self.names]
        return None if any(column is None for column in columns) else pl.DataFrame(columns)

    def _build_uniform_column(self, name: str) -> pl.Series | None:
        values = self._get_values(name)
        value_types = set(map(type, values)) - {type(None)} or {str}
        if len(value_types) > 1 or not value_types <= {str, int, float}:
            return None
        try:
            return pl.Series(name, values, DTYPE_BY_TYPE[value_types.pop()])
        except TypeError, OverflowError, UnicodeError:  # an integer beyond 64 bits, or a lone surrogate
            return None

    def get_max_row_bytes(self) -> int:
        return max(map(len, self._lines or self.encode_rows(slice(None))), default=0)

    def encode_rows(self, rows: slice) -> list[bytes]:
        if self._lines and not self._changed_names and not self._removed_names:
            return self._lines[rows]
        return list(map(self._encode_row, range(self.row_count)[rows]))

    def convert_rows(self, rows: slice, record_type: Any) -> list[Any]:
        columns = [self._get_values(name)[rows] for name in self.names]
        structs = list(map(_define_struct(tuple(self.names)), *columns, strict=True))
        return msgspec.convert(structs, list[record_type], strict=False, from_attributes=True)

    def list_objects(self) -> list[dict[str, Any]]:
        return list(map(self._build_object, range(self.row_count)))

    def _encode_row(self, index: int) -> bytes:
        try:
            return _ENCODER.encode(self._build_object(index))
        except ValueError, RecursionError:
            if not self._lines:
                raise
            return self._lines[index]  # It has a value that the decoder cannot parse either.

    def _build_object(self, index: int) -> dict[str, Any]:
        row = self._objects[index] if self._objects else msgspec.json.decode((self._lines or [])[index])
        if self._removed_names or self._changed_names:
            row = {name: value for name, value in row.items() if name not in self._removed_names}
        for name in self._changed_names:
            if name not in self._removed_names and ((value := self._columns[name][index]) is not None or name in row):
                row[name] = value
        return row

    def _set_constants(self, value_by_name: Mapping[str, str | None]) -> None:
        for name, value in value_by_name.items():
            self._set_values(name, [value] * self.row_count)

    def _get_values(self, name: str) -> list[Any]:
        if name not in self._columns:
            self._columns[name] = self._extract_values(name)
        return self._columns[name]

    def _set_values(self, name: str, values: list[Any]) -> None:
        self._columns[name], self._changed_names[name] = values, None

    def _split_by_type(self, name: str) -> Iterator[tuple[Any, Sequence[int], Callable[[], pl.DataFrame]]]:
        """For each type of value: its dtype, the indices of its objects, and a function that builds its column."""
        values = self._get_values(name).copy()
        value_types = set(map(type, values)) - {type(None)}
        for value_type, dtype in DTYPE_BY_TYPE.items():
            if value_type in value_types:
                indices: Sequence[int] = range(len(values))
                if len(value_types) > 1:
                    indices = [index for index, value in enumerate(values) if type(value) is value_type]
                yield dtype, indices, partial(self._build_column, values, indices, dtype)

    def _build_column(self, values: list[Any], indices: Sequence[int], dtype: Any) -> pl.DataFrame:
        """An integer beyond 64 bits is null in the column, and so stays as it is in its object."""
        line_numbers = self.line_numbers
        if len(indices) < len(values):
            line_numbers, values = line_numbers.gather(list(indices)), [values[index] for index in indices]
        dtype = None if dtype is pl.Decimal or dtype is pl.Datetime else dtype  # polars infers the scale or the zone
        return pl.DataFrame([line_numbers, pl.Series(VALUE_COLUMN, values, dtype, strict=False)])


@lru_cache(maxsize=64)
def _define_struct(names: tuple[str, ...]) -> type:
    return msgspec.defstruct("Row", names, gc=False)
