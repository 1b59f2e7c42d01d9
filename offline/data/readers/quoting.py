"""Splits delimited lines that contain quotes, under whichever quoting convention each row is valid in."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from model.errors import UserError
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.readers.text import MAX_LINE_CHARACTERS, LineReader

# Lines after a stray quote are parsed again. This bounds the total, which would otherwise be quadratic.
MAX_PASSES = 50
STRAY_QUOTE_CAUSE = 'a quote (") is never closed, or is inside a quoted cell and not doubled'
ENCLOSED_ROWS_CAUSE = (
    'a quote (") opens here and closes on line {}, around lines that look like rows; remove the stray quotes'
)

# The record decoder enforces the row size limit. The csv module's default is smaller, and would abort the file.
csv.field_size_limit(2 * MAX_LINE_CHARACTERS)


@dataclass(frozen=True)
class RowShape:
    """What the header implies about a row."""

    delimiter: str
    cell_count: int
    min_cell_count: int
    """Unnamed columns at the end may be absent."""
    id_indices: tuple[int, ...] = ()
    number_indices: tuple[int, ...] = ()

    def has_cell_count(self, cells: list[str]) -> bool:
        return len(cells) >= self.min_cell_count and not "".join(cells[self.cell_count :]).strip()

    def split_unquoted(self, line: str) -> list[str] | None:
        """The cells of `line` if quotes protect no delimiter, or None if those do not fit the header."""
        cells = [re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in line.split(self.delimiter)]
        is_valid = self.has_cell_count(cells) and not any('"' in cells[index] for index in self.id_indices)
        return cells if is_valid else None

    def resembles_row(self, line: str) -> bool:
        """True if `line` is more probably a row than a line of prose."""
        if line.count(self.delimiter) + 1 < self.min_cell_count or (cells := self.split_unquoted(line)) is None:
            return False
        if numbers := [cells[index] for index in self.number_indices if cells[index]]:
            return all(3 * sum(map(str.isdigit, cell)) >= len(cell) for cell in numbers)
        return self.delimiter in "\t|" and self.cell_count > 1


class _Dialect(NamedTuple):
    escape_character: str | None = None
    prepare_line: Callable[[str], str] | None = None


class QuotedRowParser:
    """Parses one file's rows: as RFC 4180, with backslash escapes, or with no quoting at all."""

    def __init__(self, shape: RowShape, line_reader: LineReader, statistics: FileStatistics) -> None:
        self._shape, self._line_reader, self._statistics = shape, line_reader, statistics
        delimiter = re.escape(shape.delimiter)
        # A backslash before any other character is literal, as in the null marker \N.
        escape_pattern = re.compile(rf'(\\["\\{delimiter}\n])|\\')
        padding_pattern = re.compile(rf'" +(?={delimiter}|$)')
        self._dialect = self._standard = _Dialect()
        self._escaped = _Dialect("\\", lambda line: escape_pattern.sub(lambda match: match[1] or r"\\", line))
        self._padded = _Dialect(None, lambda line: padding_pattern.sub('"', line))
        self._lines: list[str] = []
        self._first_line_number = self._reparsed_count = self._extra_characters = 0

    def parse_rows(self, lines: list[str], first_line_number: int) -> tuple[list[int], list[list[str]], int]:
        """The line numbers and cells of the rows that start in `lines`, and the number of lines that they span.

        Any further lines that had to be read are appended to `lines`.
        """
        self._lines, self._first_line_number = lines, first_line_number
        self._reparsed_count = self._extra_characters = 0
        line_count, cell_count, overlong = len(lines), self._shape.cell_count, self._line_reader.overlong_line_numbers
        line_numbers: list[int] = []
        rows: list[list[str]] = []
        rejections: list[tuple[int, str]] = []
        index = 0
        while index < line_count:
            # The usual rows, on one line and with the header's cell count, share one reader.
            reader, start = self._open_reader(index, self._dialect), index
            try:
                for cells in reader:
                    if len(cells) != cell_count or start + reader.line_num != index + 1:
                        break
                    line_numbers.append(first_line_number + index)
                    rows.append(cells)
                    if (index := index + 1) == line_count:
                        break
            except csv.Error:
                pass
            if index == line_count:
                break
            dialect, line_number = self._dialect, first_line_number + index
            result, span = self._parse_unusual_row(index)
            if self._dialect is not dialect:  # Earlier rows may have escaped backslashes too.
                line_numbers, rows, rejections, index = [], [], [], 0
                continue
            if isinstance(result, str):
                rejections += [(line_number, result)] * span
            elif overlong.isdisjoint(range(line_number, line_number + span)):  # LineReader has rejected the others
                line_numbers.append(line_number)
                rows.append(result)
            index += span
        self._statistics.reject_rows(rejections)
        return line_numbers, rows, index

    def _parse_unusual_row(self, index: int) -> tuple[list[str] | str, int]:
        """The cells of the row at `index`, or the cause of its rejection, and the number of lines that it spans."""
        shape, line = self._shape, self._lines[index]
        other_dialect = self._escaped if self._dialect is self._standard else self._standard
        fallback: tuple[list[str] | str, int] | None = None
        for dialect in (self._dialect, other_dialect, self._padded):
            cells, span = self._try_dialect(index, dialect)
            if cells is None:
                continue
            following_lines = self._lines[index + 1 : index + span]
            if span > 1 and shape.resembles_row(line) and any(map(shape.resembles_row, following_lines)):
                if shape.has_cell_count(cells):  # Either two stray quotes, or a text that imitates rows.
                    return ENCLOSED_ROWS_CAUSE.format(self._first_line_number + index + span - 1), span
            elif shape.has_cell_count(cells):
                if dialect is self._escaped:
                    self._dialect = dialect
                return cells, span
            elif dialect is self._dialect:
                fallback = cells, span  # to be rejected for its cell count
        return fallback or (shape.split_unquoted(line) or STRAY_QUOTE_CAUSE, 1)

    def _try_dialect(self, index: int, dialect: _Dialect) -> tuple[list[str] | None, int]:
        reader = self._open_reader(index, dialect)
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        self._reparsed_count += reader.line_num
        if self._reparsed_count > MAX_PASSES * max(len(self._lines), 1000):
            location = self._statistics.format_location(self._first_line_number + index)
            raise UserError(f'{location}: a quote (") here is never closed, and neither are those on many other lines')
        return cells, reader.line_num

    def _open_reader(self, index: int, dialect: _Dialect) -> csv.Reader:  # type: ignore[name-defined]
        lines = self._generate_lines(index)
        return csv.reader(
            map(dialect.prepare_line, lines) if dialect.prepare_line else lines,
            delimiter=self._shape.delimiter,
            escapechar=dialect.escape_character,
            skipinitialspace=True,
            strict=True,
        )

    def _generate_lines(self, start: int) -> Iterator[str]:
        """The lines from `start`, and then up to one row's limit of further lines from the file."""
        lines = self._lines
        for index in range(start, len(lines)):
            yield lines[index]
        while self._extra_characters <= MAX_LINE_CHARACTERS and (line := self._line_reader.read_line()):
            self._extra_characters += len(line)
            lines.append(line)
            yield line
