"""Reads CSV files as frames of text cells, with the line number of every row."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence

import polars as pl

from model.errors import UserError
from model.records.record_types import MAX_BYTES
from offline.data.normalization.columns import ColumnSchema, is_unnamed
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.normalization.values import LINE_COLUMN
from offline.data.readers.quoting import QuotedRowParser, RowShape
from offline.data.readers.text import CHUNK_CHARACTERS, LineReader, open_text

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
CELLS_COLUMN = "cells"
ID_FIELDS, NUMBER_FIELDS = ("user_id", "item_id"), ("ts", "rating", "lat", "lon", "price")


def read_csv(
    statistics: FileStatistics, schema: ColumnSchema, default_header: Sequence[str] = (), delimiters: str = DELIMITERS
) -> Iterator[pl.DataFrame]:
    """Frames of trimmed text, with null for an empty cell. `default_header` applies if the file has no header."""
    with open_text(statistics.path) as file:
        line_reader = LineReader(file, statistics, is_quoted=True)
        leading_lines = list(itertools.islice(iter(line_reader.read_line, ""), HEADER_SEARCH_LINES))
        if all(map(str.isspace, leading_lines)):
            return
        line_number, delimiter, header = _find_header(leading_lines, schema, delimiters)
        if default_header and not schema.match_names(header).keys() - {"action"}:
            delimiter = max(delimiters, key=lambda candidate: sum(candidate in text for text in leading_lines))
            line_number, header = 0, [*default_header]
        if line_reader.overlong_line_numbers and not schema.match_names(header):
            # The overlong line may have been the header.
            line_number, cause = statistics.examples[0]
            raise UserError(f"{statistics.format_location(line_number)}: {cause}, and no other line is a header")
        schema.validate_unique(header, statistics.path)
        index_by_name = {name: index for index, name in enumerate(header) if not is_unnamed(name)}
        if not index_by_name:
            raise UserError(f"{statistics.format_location(line_number)}: the header has no column names")
        shape = _build_row_shape(delimiter, header, index_by_name, schema)
        parser = QuotedRowParser(shape, line_reader, statistics)
        text = "".join(leading_lines[line_number:]) or line_reader.read_line() or "\n"  # a header alone is a frame too
        for rows in _split_rows(text, line_number + 1, line_reader, parser, delimiter):
            yield _expand_cells(rows, index_by_name, shape, statistics)


def _find_header(leading_lines: list[str], schema: ColumnSchema, delimiters: str) -> tuple[int, str, list[str]]:
    """The line number, delimiter and cells that give the most known column names. Titles may precede the header."""

    def score_candidate(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        line_number, _, cells = candidate
        return len(schema.match_names(cells)), -line_number

    def split_cells(text: str, delimiter: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]

    candidates = [
        (line_number, delimiter, split_cells(text[:MAX_BYTES], delimiter))
        for line_number, text in enumerate(leading_lines, 1)
        if text.strip()
        for delimiter in sorted(delimiters, key=text.count, reverse=True)
    ]
    return max(candidates, key=score_candidate)


def _build_row_shape(
    delimiter: str, header: list[str], index_by_name: dict[str, int], schema: ColumnSchema
) -> RowShape:
    names_by_field = schema.match_names(list(index_by_name))
    id_indices, number_indices = (
        tuple(index_by_name[names_by_field[field][0]] for field in fields if field in names_by_field)
        for fields in (ID_FIELDS, NUMBER_FIELDS)
    )
    return RowShape(delimiter, len(header), max(index_by_name.values()) + 1, id_indices, number_indices)


def _split_rows(
    text: str, first_line_number: int, line_reader: LineReader, parser: QuotedRowParser, delimiter: str
) -> Iterator[pl.DataFrame]:
    """Each row's list of cells. Chunks without quotes, as in most event logs, bypass the CSV parser."""
    while text := text + line_reader.read_text(max(CHUNK_CHARACTERS - len(text), 0)):
        if '"' in text:
            lines = io.StringIO(text).readlines()
            line_numbers, cells, line_count = parser.parse_rows(lines, first_line_number)
            yield pl.DataFrame(
                {LINE_COLUMN: line_numbers, CELLS_COLUMN: cells},
                schema={LINE_COLUMN: pl.UInt32, CELLS_COLUMN: pl.List(pl.String)},
            )
            text = "".join(lines[line_count:])
        else:
            rows = pl.Series(CELLS_COLUMN, text.removesuffix("\n").split("\n")).str.split(delimiter).to_frame()
            yield rows.with_row_index(LINE_COLUMN, first_line_number)
            text, line_count = "", rows.height
        first_line_number += line_count


def _expand_cells(
    rows: pl.DataFrame, index_by_name: dict[str, int], shape: RowShape, statistics: FileStatistics
) -> pl.DataFrame:
    """Expand the cell lists into columns. Drop blank rows and repeated headers, and reject ragged rows."""
    cells = pl.col(CELLS_COLUMN).list
    frame = rows.with_columns(
        cells.get(index, null_on_oob=True).str.strip_chars().replace("", None).alias(f"#{index}")
        for index in index_by_name.values()
    )
    is_blank = pl.all_horizontal(pl.col(f"#{index}").is_null() for index in index_by_name.values())
    is_header = pl.all_horizontal(
        pl.col(f"#{index}").str.strip_prefix("\ufeff").eq_missing(name) for name, index in index_by_name.items()
    )
    frame = frame.filter(~is_blank & ~is_header)

    uneven_rows = frame.filter(cells.len() != shape.cell_count).select(LINE_COLUMN, CELLS_COLUMN)
    cause_by_line = {
        line_number: f"has {len(row)} cells where {shape.cell_count} are expected"
        for line_number, row in uneven_rows.iter_rows()
        if not shape.has_cell_count(row)
    }
    statistics.reject_rows(cause_by_line.items())
    frame = frame.remove(pl.col(LINE_COLUMN).is_in(list(cause_by_line)))
    return frame.select(LINE_COLUMN, *(pl.col(f"#{index}").alias(name) for name, index in index_by_name.items()))
