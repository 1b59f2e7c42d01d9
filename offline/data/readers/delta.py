"""Reads the latest version of a Delta table as frames.

The scanners of polars and deltalake give the newest file first, or no order. An appended row of a user or an item must
replace an earlier one, so deltalake replays the log and the files are read here, oldest first.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import polars as pl

from model.errors import UserError
from model.storage.clients import summarize_error
from model.storage.local_copies import open_local_file
from model.storage.locations import Location, parse_location
from offline.data.normalization.columns import is_unnamed
from offline.data.normalization.values import LINE_COLUMN
from offline.data.readers.parquet import read_parquet

PHYSICAL_NAME_KEY = "delta.columnMapping.physicalName"


class _DataFile(NamedTuple):
    path: Location
    partitions: dict[str, Any]
    deleted_row_numbers: pl.Series | None


def read_delta_table(path: Location) -> Iterator[pl.DataFrame]:
    files, name_by_physical_name = _read_log(path)
    row_count = 0
    for file in files:
        for frame in _read_data_file(file.path):
            if file.deleted_row_numbers is not None:
                frame = frame.remove(pl.col(LINE_COLUMN).is_in(file.deleted_row_numbers.implode()))
            # A file lacks the columns that were added after it, and keeps those that were dropped.
            columns = {
                name: frame[physical_name]
                if physical_name in frame.columns and name not in file.partitions
                else pl.repeat(file.partitions.get(name), frame.height, eager=True)
                for physical_name, name in name_by_physical_name.items()
                if not is_unnamed(name)
            }
            yield pl.DataFrame(columns).with_row_index(LINE_COLUMN, row_count + 1)
            row_count += frame.height


def _read_data_file(file: Location) -> Iterator[pl.DataFrame]:
    with open_local_file(file) as path:
        yield from read_parquet(path)


def _read_log(path: Location) -> tuple[list[_DataFile], dict[str, str]]:
    """The table's current files, and the name of each column by its name in those files."""
    try:
        from deltalake import DeltaTable
    except ModuleNotFoundError:
        raise UserError(f"{path} is a Delta table; install deltalake, or use the trainer image") from None
    is_local = isinstance(path, Path)
    table_uri = str(path.resolve()) if is_local else quote(str(path), safe=":/")

    def locate_file(uri: str) -> Location:
        """In the URL of a data file, deltalake percent-encodes only the table's part."""
        return Path(uri) if is_local else path / uri.removeprefix(table_uri)

    try:
        table = DeltaTable(table_uri)
        names = {field.metadata.get(PHYSICAL_NAME_KEY, field.name): field.name for field in table.schema().fields}
        actions = pl.DataFrame(table.get_add_actions()).with_columns(uri=pl.Series(table.file_uris(), dtype=pl.String))
        for uri in actions["uri"]:
            if not locate_file(uri).is_file():
                expected = "a local file" if is_local else "an object under it"
                raise UserError(f"{path} is a Delta table whose log lists {uri}, which is not {expected}")
        deleted_row_numbers = {
            parse_location(unquote(uri.removeprefix("file://"))): (~is_live).arg_true() + 1
            for batch in table.deletion_vectors()
            for uri, is_live in zip(*pl.DataFrame(batch), strict=True)
        }
    except UserError:
        raise
    except Exception as error:  # deltalake raises plain Exception and ValueError for some damaged logs
        cause = str(error).strip().partition("\n")[0] if is_local else summarize_error(error)
        raise UserError(f"{path} is not a readable Delta table: {cause}") from None
    files = []
    for action in actions.reverse().sort("modification_time", maintain_order=True).iter_rows(named=True):
        partitions = {names.get(name, name): value for name, value in (action.get("partition") or {}).items()}
        file = locate_file(action["uri"])
        files.append(_DataFile(file, partitions, deleted_row_numbers.pop(file, None)))
    if deleted_row_numbers:
        raise UserError(
            f"{path} has a deletion vector for {min(map(str, deleted_row_numbers))}, which is not one of its files"
        )
    return files, names
