"""Converts dates in any format to ISO 8601. Unrecognized values are passed on for the decoder to reject."""

from typing import NoReturn, cast

import polars as pl

from model.errors import UserError
from offline.data.normalization.conventions import ColumnScanner, ConventionDetector
from offline.data.normalization.date_formats import DATE_ORDERS, format_iso_times, parse_date_texts
from offline.data.normalization.numbers import reject_infinities
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.normalization.values import (
    LINE_COLUMN,
    REFORMATTED_CAUSE,
    VALUE,
    VALUE_COLUMN,
    add_cause,
    clean_scalar_text,
    set_values,
)

ISO_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})?)?$"
ROUNDED_PATTERN = r"^\d[.,]\d{1,5}[eE]\+\d\d$"
GROUPED_PATTERN = r"^\d{1,3}(?:(?:,\d{3}){3,4}|(?:\.\d{3}){3,4}|(?:[ ']\d{3}){3,4})(?:\.0+)?$"
COMPACT_PATTERN = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:([01]\d|2[0-3])([0-5]\d)([0-5]\d)?)?$"
# The ranges that contain dates with no dashes, of 8, 12 and 14 digits. As Unix times they are before 1977 or invalid.
COMPACT_RANGES = ((1, 1e8), (1e11, 2.1e11), (1e13, 1e14))
AMBIGUOUS_NUMBER_PATTERNS = {
    r"^4\d{4}(\.\d+)?$": "a spreadsheet's day number",
    r"^20\d\d(0[1-9]|1[0-2])(\.0)?$": "a year and a month",
}
FORMAT_HINT = "write dates as YYYY-MM-DD or Unix seconds"

_NUMBER = pl.col("number")


class TimeNormalizer:
    """Normalizes one file's column of times, which is named `name`.

    An ambiguous date such as 01/02/2024 is accepted only if another, such as 25/02/2024, determines the order.
    """

    def __init__(self, name: str, statistics: FileStatistics, scan_column: ColumnScanner) -> None:
        self._name, self._statistics = name, statistics
        self._detector = ConventionDetector(DATE_ORDERS, parse_date_texts, scan_column)
        self._has_compact_dates: dict[tuple[float, float], bool] = {}
        self._is_first_chunk = True

    def normalize_times(self, column: pl.DataFrame) -> pl.DataFrame:
        values = column[VALUE_COLUMN]
        if values.dtype in (pl.Datetime, pl.Date):
            # Seconds with a fraction, because a small count of milliseconds would be read as seconds.
            return set_values(column, VALUE.dt.epoch("ms") / 1000)
        if values.dtype != pl.String and not values.dtype.is_numeric():
            return column
        is_first_chunk, self._is_first_chunk = self._is_first_chunk, False
        if _is_canonical(values):
            return reject_infinities(column) if values.dtype.is_float() else column
        if values.dtype == pl.String:
            column = clean_scalar_text(column)
            column = add_cause(column, VALUE.str.contains(ROUNDED_PATTERN), REFORMATTED_CAUSE)
            digits = VALUE.str.replace(r"\.0{1,2}$", "").str.replace_all(r"\D", "")
            column = set_values(column, pl.when(VALUE.str.contains(GROUPED_PATTERN)).then(digits).otherwise(VALUE))
        column = column.with_columns(VALUE.cast(pl.String), number=VALUE.cast(pl.Float64, strict=False))
        if column["number"].count():
            if is_first_chunk:
                self._check_ambiguous_numbers(column.drop_nulls(VALUE_COLUMN))
            column = self._convert_compact_dates(column)
        return self._convert_date_texts(column) if column["number"].count() < column[VALUE_COLUMN].count() else column

    def _check_ambiguous_numbers(self, column: pl.DataFrame) -> None:
        """A column of values like 45376 holds dates, though each is also a valid Unix time in 1970."""
        for pattern, description in AMBIGUOUS_NUMBER_PATTERNS.items():
            is_match = VALUE.str.contains(pattern)
            if 2 * column.select(is_match.sum()).item() > column.height:
                self._raise_error(column.filter(is_match), f"looks like {description}")

    def _convert_compact_dates(self, column: pl.DataFrame) -> pl.DataFrame:
        """20230528 is a date if most of the column's numbers of that size look like dates; otherwise it is in 1970."""
        digits = VALUE.str.strip_suffix(".0")
        is_compact = digits.str.contains(COMPACT_PATTERN)
        for bounds in COMPACT_RANGES:
            is_in_range = _NUMBER.is_between(bounds[0], bounds[1], closed="left")
            if bounds not in self._has_compact_dates and (rows := column.filter(is_in_range)).height:
                self._has_compact_dates[bounds] = 2 * rows.select(is_compact.sum()).item() > rows.height
            if self._has_compact_dates.get(bounds):
                time = digits.str.pad_end(14, "0").str.to_datetime("%Y%m%d%H%M%S", strict=False)
                time = pl.when(is_compact).then(time)
                column = add_cause(column, is_in_range & time.is_null(), "is not a date, unlike the other values")
                column = set_values(column, pl.when(is_in_range).then(time.dt.to_string("%FT%T")).otherwise(VALUE))
        return column

    def _convert_date_texts(self, column: pl.DataFrame) -> pl.DataFrame:
        parsed = parse_date_texts(column)
        detector = self._detector
        detector.update_examples(parsed)
        if len(detector.example_by_convention) > 1:
            self._raise_conflict(parsed)
        if not detector.example_by_convention and (ambiguous_rows := parsed.filter(detector.is_ambiguous)).height:
            self._raise_error(ambiguous_rows, "could be day first or month first")
        return format_iso_times(parsed, detector.get_convention() or DATE_ORDERS[0])

    def _raise_conflict(self, parsed: pl.DataFrame) -> NoReturn:
        (first_order, first_example), (second_order, second_example) = self._detector.example_by_convention.items()
        rows = parsed.filter(second_example == VALUE)
        if rows.is_empty():  # both examples are in later chunks
            location = str(self._statistics.path)
        else:
            location = self._statistics.format_location(rows[LINE_COLUMN][0])
        raise UserError(
            f"{location}: {self._name} {second_example!r} is {second_order}, "
            f"but {first_example!r} is {first_order}; {FORMAT_HINT}"
        )

    def _raise_error(self, rows: pl.DataFrame, problem: str) -> NoReturn:
        location = self._statistics.format_location(rows[LINE_COLUMN][0])
        raise UserError(f"{location}: {self._name} {rows[VALUE_COLUMN][0]!r} {problem}; {FORMAT_HINT}")


def _is_canonical(values: pl.Series) -> bool:
    """True if the decoder reads every one of `values` correctly as it is."""
    numbers = values.cast(pl.Float64, strict=False)
    if numbers.count() < values.count():
        return bool(values.str.contains(ISO_PATTERN).all())
    if values.dtype == pl.String and values.str.contains("+", literal=True).any():
        return False
    minimum, maximum = cast("tuple[float, float]", (numbers.min(), numbers.max()))
    return minimum is None or not any(minimum < end and maximum >= start for start, end in COMPACT_RANGES)
