"""Keeps imported Taobao users apart from Fliggy users, whose numbers collide, except where a link says otherwise."""

import io
from pathlib import Path

import polars as pl

from model.errors import UserError
from model.storage.atomic import replace_file
from model.storage.local_copies import open_local_file
from model.storage.locations import Location
from offline.data.normalization.columns import ColumnSchema
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.readers.parts import Part
from offline.data.readers.rows import read_normalized_batches

TAOBAO_PREFIX = "taobao:"
SOURCE_ID_COLUMN = "taobao_user_id"
"""Keeps the id from the imported file, so that later links can be applied."""
LINKS_NAME = "_user_links.parquet"
LINK_SCHEMA = ColumnSchema((SOURCE_ID_COLUMN, "user_id"))
_LINK_DTYPES = dict.fromkeys(LINK_SCHEMA.required, pl.String)


def read_links(path: Path) -> pl.DataFrame:
    """The links in a user's file. A skipped link would separate two ids silently, so any invalid row is an error."""
    statistics, links = FileStatistics(path), []
    for batch in read_normalized_batches(Part(path), statistics, LINK_SCHEMA):
        for index, row in enumerate(batch.list_objects()):
            link = [row.get(name) for name in LINK_SCHEMA.required]
            if not all(type(user_id) in (str, int) and user_id != "" for user_id in link):
                batch.cause_by_index.setdefault(index, f"{SOURCE_ID_COLUMN} and user_id must be text or integers")
            links.append(list(map(str, link)))
        statistics.reject_rows([(batch.line_numbers[index], cause) for index, cause in batch.cause_by_index.items()])
        statistics.accepted_count = len(links)
    for line_number, cause in statistics.examples:
        raise UserError(f"{statistics.format_location(line_number)}: {cause}")
    frame = pl.DataFrame(links, _LINK_DTYPES, orient="row").unique(maintain_order=True)
    for source_id in frame.filter(pl.col(SOURCE_ID_COLUMN).is_duplicated())[SOURCE_ID_COLUMN]:
        raise UserError(f"{path} links {SOURCE_ID_COLUMN} {source_id!r} to more than one user_id")
    return frame


def load_stored_links(data_directory: Location) -> pl.DataFrame | None:
    """None unless the users of `data_directory` have been separated."""
    path = data_directory / LINKS_NAME
    return _read_parquet(path) if path.exists() else None


def separate_users(data_directory: Location, taobao_parts: list[Location], links: pl.DataFrame | None) -> None:
    """Give each Taobao user the linked id or a prefixed one, and store `links` for later imports.

    The links are stored last, and each part is replaced atomically, so an interrupted call can be repeated.
    """
    links = pl.DataFrame(schema=_LINK_DTYPES) if links is None else links
    for part in taobao_parts:
        _replace_parquet(part, apply_links(_read_parquet(part), links))
    _replace_parquet(data_directory / LINKS_NAME, links)


def apply_links(rows: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    source_id = pl.col(SOURCE_ID_COLUMN if SOURCE_ID_COLUMN in rows.columns else "user_id")
    user_id = source_id.replace_strict(
        links[SOURCE_ID_COLUMN], links["user_id"], default=TAOBAO_PREFIX + source_id, return_dtype=pl.String
    )
    return rows.with_columns(user_id.alias("user_id"), source_id.alias(SOURCE_ID_COLUMN))


def _read_parquet(path: Location) -> pl.DataFrame:
    with open_local_file(path) as local_path:
        return pl.read_parquet(local_path, glob=False, hive_partitioning=False)


def _replace_parquet(path: Location, rows: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    rows.write_parquet(buffer)
    replace_file(path, buffer.getvalue())
