"""Writes batches of lists as JSON lines or Parquet, one batch in memory at a time."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import polars as pl
from polars.io.plugins import register_io_source

from model.errors import UserError
from model.records.record_types import Item, RenderedRecommendation
from model.records.rendering import select_item_fields
from model.storage.locations import parse_local_path

ROW_GROUP_SIZE = 10_000
REASON_PARAMS_DTYPE = pl.Struct({"place": pl.String, "words": pl.List(pl.String)})
_PICK_DTYPE = pl.Struct(
    {
        "item_id": pl.String,
        "score": pl.Float64,
        "reason": pl.String,
        "reason_code": pl.String,
        "reason_params": REASON_PARAMS_DTYPE,
        "promoted": pl.Boolean,
    }
)
_LIST_SCHEMA = pl.Schema(
    {
        "user_id": pl.String(),
        "as_of": pl.Int64(),
        "sequence": pl.Int64(),
        "model": pl.String(),
        "cluster": pl.Int64(),
        "placement": pl.String(),
    }
)
# An item field gets the first type that holds all of its values.
_FIELD_DTYPES: list[tuple[Any, Any]] = [
    (list[str | None], pl.String),
    (list[bool | None], pl.Boolean),
    (list[Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None], pl.Int64),
    (list[float | None], pl.Float64),
    (list[list[str] | None], pl.List(pl.String)),
    (list[list[float] | None], pl.List(pl.Float64)),
]


def is_parquet_path(path: Path) -> bool:
    """False for JSON lines. Raises UserError for a path to which neither can be written."""
    if parse_local_path(path).suffix.lower() not in (".parquet", ".jsonl", ".ndjson"):
        raise UserError(f"cannot tell the format of {path}: its name must end in .parquet or .jsonl")
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"cannot write {path}: it must name a file in an existing directory")
    return path.suffix.lower() == ".parquet"


def encode_lists(lists: list[RenderedRecommendation], is_parquet: bool) -> bytes:
    """JSON lines, or a batch for `write_parquet`."""
    return _build_frame(lists).write_ipc(None).getvalue() if is_parquet else msgspec.json.Encoder().encode_lines(lists)


def build_field_table(items: Sequence[Item], field_names: Sequence[str]) -> pl.DataFrame | None:
    """The columns `item_id` and `fields`, a struct whose types depend on the catalogue and not on the listed items."""
    if not field_names:
        return None
    rows = [select_item_fields(item, field_names) for item in items]
    fields = pl.DataFrame({name: _build_column([row.get(name) for row in rows]) for name in field_names})
    return pl.DataFrame({"item_id": [item.item_id for item in items], "fields": fields.to_struct()})


def write_parquet(batches: Iterable[bytes], field_table: pl.DataFrame | None, file: IO[bytes]) -> None:
    is_stopped = threading.Event()

    def generate_frames(*_: object) -> Iterator[pl.DataFrame]:
        return map(pl.read_ipc, takewhile(lambda _: not is_stopped.is_set(), batches))

    members = {"promoted": pl.field("promoted").fill_null(False)}
    if field_table is not None:
        item_index = pl.field("item_id").cast(pl.Enum(field_table["item_id"])).to_physical()
        # As a literal inside `list.eval`, the table would be copied for every list.
        fields = field_table["fields"]
        members["fields"] = item_index.map_batches(fields.gather, fields.dtype, is_elementwise=True)
    items = pl.col("items").str.json_decode(pl.List(_PICK_DTYPE)).list.eval(pl.element().struct.with_fields(**members))
    lists = register_io_source(generate_frames, schema=_build_frame([]).schema).with_columns(items)
    # Python runs signal handlers in the main thread only, and not while that is inside polars.
    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(lambda: lists.sink_parquet(file, row_group_size=ROW_GROUP_SIZE)).result()
        finally:
            is_stopped.set()


def _build_frame(lists: list[RenderedRecommendation]) -> pl.DataFrame:
    """`items` is still JSON, which polars decodes in its own threads."""
    columns = {name: [getattr(entry, name) for entry in lists] for name in _LIST_SCHEMA}
    items = pl.Series([bytes(entry.items) for entry in lists], dtype=pl.Binary).cast(pl.String)
    return pl.DataFrame(columns, _LIST_SCHEMA).with_columns(items=items)


def _build_column(values: list[Any]) -> pl.Series:
    for column_type, dtype in _FIELD_DTYPES:
        with suppress(msgspec.ValidationError):
            return pl.Series(msgspec.convert(values, column_type), dtype=dtype)
    return pl.Series([None if value is None else msgspec.json.encode(value).decode() for value in values])
