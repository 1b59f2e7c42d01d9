"""Normalizes the values that come from a fixed set: actions and flags."""

from collections.abc import Iterable, Mapping

import polars as pl

from offline.data.normalization.batches import RowBatch
from offline.data.normalization.values import (
    TEXT_NULL_MARKERS,
    VALUE,
    VALUE_COLUMN,
    add_cause,
    clean_scalar_text,
    nullify_markers,
    set_values,
)

FLAG_SPELLINGS = {"yes": "1", "y": "1", "t": "1", "1.0": "1", "no": "0", "n": "0", "f": "0", "0.0": "0"}
MAX_ACTION_CANDIDATES = 100


def normalize_flags(column: pl.DataFrame) -> pl.DataFrame:
    return set_values(clean_scalar_text(column), VALUE.str.to_lowercase().replace(FLAG_SPELLINGS))


def normalize_actions(column: pl.DataFrame, spellings: Mapping[str, str]) -> pl.DataFrame:
    if column[VALUE_COLUMN].dtype != pl.String:
        column = set_values(column, VALUE.cast(pl.String))
    if column[VALUE_COLUMN].is_in(list(spellings)).all():
        return column
    column = set_values(column, nullify_markers(VALUE.str.strip_chars(), ["", *TEXT_NULL_MARKERS]))
    column = set_values(column, _fold_keyword(VALUE))
    return add_cause(column, ~VALUE.is_in(list(spellings)), f"is not one of {', '.join(spellings)}")


def find_action_column(batch: RowBatch, names: list[str], spellings: Iterable[str]) -> str | None:
    """The first of `names`, whatever it is, that holds an action in most rows."""
    for name in names[:MAX_ACTION_CANDIDATES]:
        for column in batch.get_columns(name):
            if column[VALUE_COLUMN].dtype in (pl.String, pl.Categorical, pl.Enum):
                is_action = _fold_keyword(VALUE.cast(pl.String)).is_in(list(spellings))
                if 2 * column.select(is_action.sum()).item() > batch.row_count:
                    return name
    return None


def _fold_keyword(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
