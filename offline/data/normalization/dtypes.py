"""Converts the types that Parquet has and JSON lacks."""

from typing import Any

import polars as pl

from offline.data.normalization.ids import decode_binary
from offline.data.normalization.values import VALUE, VALUE_COLUMN, set_values


def is_json_dtype(dtype: Any) -> bool:
    """True if a column of `dtype` needs no conversion. A NaN is encoded as null."""
    return dtype in (pl.String, pl.Boolean) or dtype.is_integer() or dtype.is_float()


def unwrap_dtype(column: pl.DataFrame, is_id: bool = False) -> pl.DataFrame:
    """Replace each special representation of text or a number with String or a float, and NaN with null."""
    values = column[VALUE_COLUMN]
    if isinstance(values.dtype, pl.BaseExtension):
        return unwrap_dtype(set_values(column, VALUE.ext.storage()), is_id)
    if values.dtype == pl.Binary:
        return decode_binary(column)
    if values.dtype in (pl.Categorical, pl.Enum):
        return set_values(column, VALUE.cast(pl.String))
    if values.dtype == pl.Decimal:  # An id can exceed a float's precision; a price cannot.
        return set_values(column, VALUE.cast(pl.String).str.replace(r"\.0+$", "") if is_id else VALUE.cast(pl.Float64))
    if values.dtype.is_float() and values.is_nan().any():
        return set_values(column, VALUE.fill_nan(None))
    return column


def convert_to_json_dtype(column: pl.DataFrame) -> pl.DataFrame:
    dtype = column[VALUE_COLUMN].dtype
    if dtype.is_temporal():
        return set_values(column, VALUE.dt.to_string())
    return set_values(column, VALUE.cast(_replace_binary_dtype(dtype))) if dtype.is_nested() else column


def _replace_binary_dtype(dtype: Any) -> Any:
    """Older Parquet writers store text as bytes, on which polars' JSON writer panics."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _replace_binary_dtype(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_replace_binary_dtype(dtype.inner))
    return pl.String if dtype == pl.Binary else dtype
