"""The frame that every column normalizer takes and returns: line numbers, values, and the causes of rejections."""

import polars as pl

LINE_COLUMN = "#line"
"""The extra column that holds each row's line number, in every frame."""
VALUE_COLUMN, CAUSE_COLUMN = "value", "cause"
VALUE = pl.col(VALUE_COLUMN)

NULL_MARKERS = ["NULL", "null", "\\N", "#N/A", "N/A", "n/a", "NaN", "nan", "NaT", "<NA>"]
TEXT_NULL_MARKERS = [*NULL_MARKERS, "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"]
# "NA" and "None" can be a real id, place or attribute, but never a number, time or flag.
SCALAR_NULL_MARKERS = [*NULL_MARKERS, "", "NA", "None", "none", "-", "\u2013", "\u2014"]
REFORMATTED_CAUSE = "was rounded to scientific notation; export that column as text"


def add_cause(column: pl.DataFrame, is_invalid: pl.Expr, cause: str | pl.Expr) -> pl.DataFrame:
    """Mark the rows where `is_invalid` as rejected. A row keeps its first cause."""
    new_cause = pl.when(is_invalid).then(pl.lit(cause) if isinstance(cause, str) else cause)
    earlier_causes = [CAUSE_COLUMN] if CAUSE_COLUMN in column.columns else []
    return column.with_columns(pl.coalesce(*earlier_causes, new_cause).alias(CAUSE_COLUMN))


def set_values(column: pl.DataFrame, values: pl.Expr | pl.Series) -> pl.DataFrame:
    return column.with_columns(values.alias(VALUE_COLUMN))


def nullify_markers(text: pl.Expr, markers: list[str]) -> pl.Expr:
    return pl.when(~text.is_in(markers)).then(text)


def clean_scalar_text(column: pl.DataFrame) -> pl.DataFrame:
    """The text of numbers, times or flags, trimmed, without full-width forms, and with null for a null marker."""
    if not column[VALUE_COLUMN].str.len_bytes().equals(column[VALUE_COLUMN].str.len_chars()):
        column = set_values(column, VALUE.str.normalize("NFKC").str.replace_all("\u2212", "-", literal=True))
    column = set_values(column, VALUE.str.strip_chars())
    return set_values(column, nullify_markers(VALUE, SCALAR_NULL_MARKERS))
