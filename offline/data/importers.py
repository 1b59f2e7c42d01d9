"""Converts the public Taobao and Fliggy files into Parquet part files in a data directory."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from model.errors import UserError
from model.records.record_types import TRAVEL_ACTIONS
from model.storage.directories import is_unfinished, upload_directory
from model.storage.local_copies import open_local_file
from model.storage.locations import Location, list_matches
from model.storage.store_url import StoreUrl
from offline.data.normalization.batches import FrameBatch
from offline.data.normalization.columns import STREAM_SCHEMAS, ColumnSchema
from offline.data.normalization.ids import normalize_untyped_text
from offline.data.normalization.normalizer import RowNormalizer
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.normalization.values import LINE_COLUMN
from offline.data.readers.delimited import read_csv
from offline.data.readers.parts import detect_format, strip_compression_suffix
from offline.data.user_links import SOURCE_ID_COLUMN, apply_links, load_stored_links, separate_users
from offline.data.validation import validate_batch

PART_ROWS = 1_000_000
# With the other attributes, this stays under the limit on one record's attribute values.
MAX_TAGS = 56
UNKNOWN_MARKER = "-1"


@dataclass(frozen=True)
class FileLayout:
    stream: str
    columns: tuple[str, ...]
    """In the order of the public file, which has no header. A file that has a header may use any order."""
    conversions: Sequence[pl.Expr] = ()


def _nullify_unknown(*names: str) -> pl.Expr:
    return pl.col(*names).replace(UNKNOWN_MARKER, None)


_TAGS = _nullify_unknown("tags").str.extract_all(r"[^;\s]+").list.head(MAX_TAGS)
_NUMBERED_ACTIONS = pl.col("action").replace({str(number): name for number, name in enumerate(TRAVEL_ACTIONS, 1)})

TAOBAO = FileLayout("behaviour", ("user_id", "item_id", "category", "action", "ts"))
FLIGGY_HISTORY = FileLayout("travel", ("user_id", "item_id", "action", "ts"), [_NUMBERED_ACTIONS])
FLIGGY_PROFILES = {
    "user_profile": FileLayout(
        "users",
        ("user_id", "age", "gender", "occupation", "home_city", "tags"),
        [_nullify_unknown("age", "gender", "occupation", "home_city"), _TAGS],
    ),
    "item_profile": FileLayout(
        "items", ("item_id", "topic", "place", "tags"), [_nullify_unknown("topic", "place"), _TAGS]
    ),
}
FLIGGY_LAYOUTS = (FLIGGY_HISTORY, *FLIGGY_PROFILES.values())


def detect_fliggy_layout(source: Path) -> FileLayout:
    """Fliggy's files have no header, so the file name identifies the layout."""
    return next((layout for name, layout in FLIGGY_PROFILES.items() if name in source.name.lower()), FLIGGY_HISTORY)


def list_csv_files(sources: Sequence[Path]) -> list[Path]:
    """`sources`, with each directory expanded to the CSV files in it."""
    files = []
    for source in sources:
        if not source.exists():
            raise UserError(f"there is no file {source}")
        source_files = (
            sorted(path for path in source.iterdir() if detect_format(path) == "csv") if source.is_dir() else [source]
        )
        if not source_files:
            raise UserError(f"there is no .csv or .csv.gz file in {source}")
        files += source_files
    names = [_get_import_name(file) for file in files]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two of the files are named {duplicates[0]}, and one would replace the other; rename one")
    return files


def get_output_directory(source: Path, layout: FileLayout, data_directory: Location) -> Location:
    return data_directory / layout.stream / _get_import_name(source)


def import_file(
    source: Path,
    layout: FileLayout,
    data_directory: Location,
    replace: bool = False,
    progress: Callable[[int], None] = lambda row_count: None,
    links: pl.DataFrame | None = None,
) -> FileStatistics:
    """Convert `source` to its own directory of part files, which appears atomically.

    Taobao's user ids are kept until the directory also has a Fliggy import or `links`; then they are separated.
    """
    output_directory, statistics = get_output_directory(source, layout, data_directory), FileStatistics(source)
    if output_directory.exists() and not (replace or is_unfinished(output_directory)):
        raise UserError(f"{output_directory} holds an earlier import; add --replace to import {source.name} again")
    data_directory.mkdir(parents=True, exist_ok=True)
    stored_links = load_stored_links(data_directory)
    staging_parent = data_directory if isinstance(data_directory, Path) else None
    with tempfile.TemporaryDirectory(prefix=".import-", dir=staging_parent) as staging_directory:
        parts_directory = Path(staging_directory, "parts")
        parts_directory.mkdir()
        for part_index, part in enumerate(_group_into_parts(_convert_file(statistics, layout))):
            if layout is TAOBAO and stored_links is not None:
                part = apply_links(part, stored_links)
            part.write_parquet(parts_directory / f"{part_index:05}.parquet")
            progress(statistics.accepted_count)
        statistics.report_rejections()
        if not statistics.accepted_count:
            raise UserError(f"{source} has no rows")
        taobao_parts = _list_imported_parts(data_directory, TAOBAO)
        taobao_parts += sorted(parts_directory.iterdir()) if layout is TAOBAO else []
        has_fliggy = layout is not TAOBAO or any(
            _list_imported_parts(data_directory, other) for other in FLIGGY_LAYOUTS
        )
        if links is not None or (stored_links is None and taobao_parts and has_fliggy):
            separate_users(data_directory, taobao_parts, links)
        _publish_parts(parts_directory, output_directory)
    return statistics


def _publish_parts(parts_directory: Path, output_directory: Location) -> None:
    if isinstance(output_directory, StoreUrl):
        return upload_directory(parts_directory, output_directory)
    output_directory.parent.mkdir(exist_ok=True)
    if output_directory.exists():
        shutil.move(output_directory, parts_directory.with_name("replaced"))
    shutil.move(parts_directory, output_directory)


def _list_imported_parts(data_directory: Location, layout: FileLayout) -> list[Location]:
    """Recognized by their names and columns, which are all that marks the imports of release 0.1.0."""
    paths = list_matches(data_directory / layout.stream, f"*/{'[0-9]' * 5}.parquet")
    return [path for path in paths if _read_column_names(path) == layout.columns]


def _read_column_names(path: Location) -> tuple[str, ...]:
    try:
        with open_local_file(path) as local_path:
            names = pl.scan_parquet(local_path, glob=False, hive_partitioning=False).collect_schema()
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} is not a readable Parquet file: {str(error).splitlines()[0]}") from None
    return tuple(name for name in names if name != SOURCE_ID_COLUMN)


def _convert_file(statistics: FileStatistics, layout: FileLayout) -> Iterator[pl.DataFrame]:
    schema = ColumnSchema(layout.columns)

    def read_batches(statistics: FileStatistics) -> Iterator[FrameBatch]:
        for frame in read_csv(statistics, schema, default_header=layout.columns):
            schema.validate_required(frame.columns[1:], statistics.path)
            names_by_field = schema.match_names(frame.columns)
            frame = frame.select(LINE_COLUMN, **{field: names[0] for field, names in names_by_field.items()})
            batch = FrameBatch(frame, is_typed=False)
            if layout.conversions:
                for name in set(layout.columns) - {"user_id", "item_id", "ts"}:
                    batch.transform_column(name, lambda dtype: normalize_untyped_text)
                batch.frame = batch.frame.with_columns(layout.conversions)
            yield batch

    normalizer = RowNormalizer(
        statistics, STREAM_SCHEMAS[layout.stream], lambda: read_batches(statistics.copy_for_scan()), is_mapped=True
    )
    for batch in read_batches(statistics):
        normalizer.normalize_batch(batch)
        records = validate_batch(batch, layout.stream, statistics)
        frame = batch.frame.remove(pl.row_index().is_in(list(batch.cause_by_index))).drop(LINE_COLUMN)
        if "ts" in layout.columns:
            frame = frame.with_columns(
                ts=pl.Series([record.ts for record in records], dtype=pl.Int64) // 1000,
                action=pl.Series([record.action for record in records], dtype=pl.String),
            )
        yield frame


def _group_into_parts(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    buffered: list[pl.DataFrame] = []
    for frame in frames:
        buffered.append(frame)
        if sum(map(len, buffered)) >= PART_ROWS:
            yield pl.concat(buffered)
            buffered = []
    if buffered:
        yield pl.concat(buffered)


def _get_import_name(source: Path) -> str:
    # DataDirectory skips names that start with a dot or an underscore.
    return strip_compression_suffix(source).stem.lstrip("._") or "import"
