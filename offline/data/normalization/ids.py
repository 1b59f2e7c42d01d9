"""Restores ids that were stored as floats, in scientific notation or as bytes, or rejects them if digits are lost."""

import re
import uuid
from decimal import Decimal

import polars as pl

from offline.data.normalization.values import (
    REFORMATTED_CAUSE,
    TEXT_NULL_MARKERS,
    VALUE,
    VALUE_COLUMN,
    add_cause,
    nullify_markers,
    set_values,
)

SCIENTIFIC_PATTERN = r"^([0-9](?:[.,][0-9]+)?)([eE])\+([0-9]{2})$"
GROUPED_PATTERN = r"^\d{1,3}([,\u00a0\u202f]\d{3})+$"
TOTALS_LABELS = ["Total", "TOTAL", "Grand Total"]
MAX_EXACT_INTEGER: dict[type, int] = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 2**53}
# R writes a round number such as 1e+05 or 2.5e+07 exactly. Writers that round keep six significant digits.
MAX_ROUND_NUMBER_DIGITS = 3


def normalize_untyped_text(column: pl.DataFrame) -> pl.DataFrame:
    """Text from a format that cannot distinguish it from a number or a null."""
    if column[VALUE_COLUMN].str.ends_with(".0").any():
        # A dataframe writes an integer column as 7.0, 8.0 as soon as one value is missing.
        column = set_values(column, VALUE.str.replace(r"^(-?[0-9]+)\.0$", "${1}"))
    return set_values(column, nullify_markers(VALUE, TEXT_NULL_MARKERS))


def normalize_text_ids(column: pl.DataFrame, is_typed: bool) -> pl.DataFrame:
    if not is_typed:
        cause = "was reformatted by a spreadsheet; format that column as text"
        column = add_cause(normalize_untyped_text(column), VALUE.str.contains(GROUPED_PATTERN), cause)
        column = add_cause(column, VALUE.is_in(TOTALS_LABELS), "marks a row of totals")
    if not column[VALUE_COLUMN].str.contains("+", literal=True).any():
        return column
    texts = column.select(VALUE.filter(VALUE.str.contains(SCIENTIFIC_PATTERN)).unique()).to_series()
    expanded = {text: _expand_scientific_notation(text) for text in texts}
    column = add_cause(
        column, VALUE.is_in([text for text, digits in expanded.items() if not digits]), REFORMATTED_CAUSE
    )
    return set_values(column, VALUE.replace({text: digits for text, digits in expanded.items() if digits}))


def _expand_scientific_notation(text: str) -> str | None:
    """The integer's digits, or None if its writer may have rounded it."""
    mantissa, marker, exponent = re.findall(SCIENTIFIC_PATTERN, text)[0]
    number = Decimal(text.replace(",", "."))
    digit_count = len(re.sub(r"\D", "", mantissa))
    # Spreadsheets write an upper-case E, and round to the width of the cell. Only printf pads with zeros.
    is_round_number = marker == "e" and digit_count <= MAX_ROUND_NUMBER_DIGITS and not mantissa.endswith("0")
    is_exact = (digit_count > int(exponent) or is_round_number) and number <= MAX_EXACT_INTEGER[pl.Float64]
    return str(int(number)) if is_exact and number == int(number) else None


def convert_float_ids(column: pl.DataFrame) -> pl.DataFrame:
    is_inexact = (VALUE.floor() != VALUE) | (VALUE.abs() > MAX_EXACT_INTEGER[type(column[VALUE_COLUMN].dtype)])
    column = add_cause(column, is_inexact, "is stored as a fraction or has lost digits; store ids as text")
    return set_values(column, VALUE.cast(pl.Int64, strict=False))


def decode_binary(column: pl.DataFrame) -> pl.DataFrame:
    """Bytes as text. Sixteen bytes that are not printable text are a UUID, and any other non-text is rejected."""
    try:
        text = column[VALUE_COLUMN].cast(pl.String)
        if not text.str.contains(r"\p{C}").any():
            return set_values(column, text)
    except pl.exceptions.PolarsError:
        pass
    decoded = pl.Series([_decode_bytes(value) for value in column[VALUE_COLUMN]], dtype=pl.String)
    column = add_cause(column, VALUE.is_not_null() & pl.lit(decoded).is_null(), "is neither UTF-8 text nor a UUID")
    return set_values(column, decoded)


def _decode_bytes(value: bytes | None) -> str | None:
    if value is None:
        return None
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = None
    return str(uuid.UUID(bytes=value)) if len(value) == 16 and not (text and text.isprintable()) else text
