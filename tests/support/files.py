"""Writes the same rows in each file format, and reads them back as records."""

import csv
import json

import polars as pl

from offline.data.data_directory import read_file
from offline.data.normalization.read_statistics import ReadStatistics

SUFFIXES = (".csv", ".jsonl", ".parquet")


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pl.DataFrame(rows, infer_schema_length=None).write_parquet(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)
    return path


def read_with_causes(path, stream):
    """The records of a file, and the causes of its first rejected rows."""
    statistics = ReadStatistics()
    records = [record for chunk in read_file(path, stream, statistics) for record in chunk]
    return records, [cause for _, cause in statistics.files[path].examples]


def read_stream(directory, stream):
    return [record for chunk in directory.read_records(stream) for record in chunk]
