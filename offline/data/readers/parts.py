"""Finds the parts under a path: files, with their Hive partition columns, and Delta tables."""

import copyreg
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from urllib.parse import unquote

import xxhash

from model.errors import UserError
from model.mapping.mapper import Mapper
from model.mapping.settings import REGISTRY_FORMATS
from model.storage.directories import is_unfinished
from model.storage.locations import Location, get_fingerprint, get_relative_parts, list_matches
from offline.data.normalization.read_statistics import print_warning
from offline.data.readers.text import COMPRESSIONS

TEXT_FORMATS = {".csv": "csv", ".tsv": "csv", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
HIDDEN_NAME_PATTERN = r"\.|~\$|_[^=]*$"  # a partition, such as __deleted=true, may start with an underscore
ARCHIVE_PART_GLOB = "*.archive-*.parquet"  # Their rows are native, in a directory that a source may match.
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# The directories of these formats also hold the files of deleted rows and of failed commits.
UNSUPPORTED_TABLE_GLOBS = {
    "Iceberg": ("metadata/*.metadata.json*", "metadata/version-hint.text"),
    "Hudi": (".hoodie",),
    "Paimon": ("snapshot/snapshot-*",),
}


@dataclass(frozen=True)
class Part:
    path: Location
    partitions: dict[str, str | None] = field(default_factory=dict)
    """The columns that directory names such as `action=book` supply."""
    mapper: Mapper | None = None
    """The mapping of the source whose `files` matches the part."""
    fingerprint: str = ""
    """Changes whenever the part's content or mapping may have. It is computed when the part is listed."""
    byte_count: int = 0


# A mapper holds compiled closures, so it is pickled as its constructor's arguments.
copyreg.pickle(Mapper, lambda mapper: (Mapper, (mapper.name, mapper.settings)))


def detect_format(path: Location, mapper: Mapper | None = None) -> str | None:
    """A source's format applies to text files whose names give none."""
    if path.is_dir():
        return "delta" if (path / "_delta_log").is_dir() else None
    if path.suffix.lower() == ".parquet":
        return "parquet"
    if not path.suffix:  # Hive, Athena and Trino write files with no extension.
        with path.open("rb", buffering=4) as file:
            if file.read(4) == b"PAR1":
                return "parquet"
    text_format = TEXT_FORMATS.get(strip_compression_suffix(Path(path.name)).suffix.lower())
    if mapper is None or mapper.settings.format in REGISTRY_FORMATS:
        return text_format
    if mapper.settings.format == "snowplow" and text_format == "csv":  # an enriched event is a line of TSV
        return "snowplow"
    return text_format or mapper.settings.format


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def find_parts(
    path: Location, root: Location, mapper: Mapper | None = None, excluded_paths: Container[Location] = ()
) -> Iterator[Part]:
    """The parts at or under `path`, in name order. The directories below `root` supply partition columns."""
    if path in excluded_paths:
        return
    if is_unfinished(path):
        print_warning(f"{path} is not read: its upload has not finished")
        return
    if file_format := detect_format(path, mapper):
        yield Part(
            path,
            parse_partitions(path, root),
            mapper,
            _compute_fingerprint(path, file_format, mapper),
            _count_bytes(path),
        )
    elif path.is_dir():
        reject_unsupported_table(path)
        for entry in list_visible_entries(path):
            yield from find_parts(entry, root, mapper, excluded_paths)
    else:
        print_warning(f"{path} is not read: it is not .parquet, .csv or .jsonl")


def _count_bytes(path: Location) -> int:
    if path.is_dir():
        return sum(map(_count_bytes, path.iterdir()))
    return path.stat().st_size if isinstance(path, Path) else (path.get_metadata() or {"size": 0})["size"]


def _compute_fingerprint(path: Location, file_format: str, mapper: Mapper | None) -> str:
    """The log of a Delta table determines its content."""
    files = list_matches(path / "_delta_log", "[0-9]*") if file_format == "delta" else [path]
    inputs = [f"{file.name} {get_fingerprint(file)}" for file in files if file.is_file()]
    inputs += [mapper.settings.model_dump_json(exclude_unset=True)] if mapper else []
    return xxhash.xxh3_128_hexdigest("\n".join(inputs).encode(errors="surrogateescape"))


def find_source_parts(root: Location, mapper: Mapper) -> list[Part]:
    """The parts that the source's `files` matches. A match inside a Delta table stands for the table."""
    pattern = str(mapper.settings.files)
    if Path(pattern).is_absolute() or not Path(pattern).parts:
        raise UserError(f"setting sources.{mapper.name}.files: {pattern!r} is not a glob inside the data directory")
    paths: dict[Location, None] = {}
    for match in list_matches(root, pattern):
        names = get_relative_parts(match, root)
        if not any(name != ".." and re.match(HIDDEN_NAME_PATTERN, name) for name in names):
            ancestors = [root.joinpath(*names[:length]) for length in range(1, len(names))]
            for directory in ancestors:
                reject_unsupported_table(directory)
            paths[next(filter(detect_format, ancestors), match)] = None
    parts = {part.path: part for path in paths for part in find_parts(path, root, mapper)}
    parts = {path: part for path, part in parts.items() if not Path(path.name).match(ARCHIVE_PART_GLOB)}
    if not parts:
        print_warning(f"source {mapper.name}: no file in {root} matches {pattern!r}")
    return list(parts.values())


def parse_partitions(path: Location, root: Location) -> dict[str, str | None]:
    directory = path if path.is_dir() else path.parent
    segments = (name.partition("=") for name in get_relative_parts(directory, root))
    return {
        unquote(name): None if value in (HIVE_NULL, "") else unquote(value)
        for name, separator, value in segments
        if name and separator
    }


def reject_unsupported_table(directory: Location) -> None:
    for table_format, patterns in UNSUPPORTED_TABLE_GLOBS.items():
        if any(any(directory.glob(pattern)) for pattern in patterns):
            raise UserError(
                f"{directory} is an Apache {table_format} table, whose directory also holds deleted rows; "
                "export its current snapshot as Parquet files or as a Delta table"
            )


def list_visible_entries(directory: Location) -> list[Location]:
    """Skips hidden files, markers such as _SUCCESS, and the lock files of an open spreadsheet."""
    entries = (entry for entry in directory.iterdir() if not re.match(HIDDEN_NAME_PATTERN, entry.name))
    return sorted(entries, key=attrgetter("name"))
