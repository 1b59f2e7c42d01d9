"""Parses numbers that are formatted for people: decimal commas, thousands separators and currencies."""

import re
from functools import lru_cache

import polars as pl
from price_parser import Price

from offline.data.normalization.conventions import ColumnScanner, ConventionDetector
from offline.data.normalization.values import VALUE, VALUE_COLUMN, add_cause, clean_scalar_text, set_values

# Spaces and apostrophes group digits under either convention. Indian numbers have groups of two before the last.
_GROUPED_DIGITS = r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[SEPARATOR '\u2019][0-9]{2,3})*[SEPARATOR '\u2019][0-9]{3})"
SEPARATORS_BY_CONVENTION = {"decimal point": (".", ","), "decimal comma": (",", ".")}
AMOUNT_PATTERN = r"""(?x)^
    (?<prefix>[^0-9]*?)\ ?
    (?<number>-?[.,]?[0-9](?:.*[0-9])?)
    (?:[.,][-\u2013]{1,2})?  # 120,- has no cents
    \ ?(?<suffix>[^0-9]*)$"""
# The ISO 4217 currencies with three decimals, and their abbreviations.
THREE_DECIMAL_CURRENCIES = ["BHD", "BD", "IQD", "JOD", "JD", "KWD", "KD", "LYD", "LD", "OMR", "RO", "TND", "DT"]
# Signs that price-parser lacks: those with a country code, the yuan and the rand.
SIGN_PATTERN = r"[A-Z]{2,3} ?[$\u00a3\u00a5]|\u5143|R"
AMBIGUOUS_CAUSE = "could be thousands or decimals; write 1234 or 1.2340"
NEGATIVE_PATTERN = r"^\(([0-9.]+)\)$|^([0-9.]+)-$"


def parse_plain_numbers(values: pl.Series) -> pl.Series | None:
    """`values` as floats, or None unless every one is a finite number in the notation of JSON."""
    numbers = values.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == values.null_count() and numbers.is_finite().all() else None


def reject_infinities(column: pl.DataFrame) -> pl.DataFrame:
    """JSON would hold them as null."""
    return add_cause(column, VALUE.is_infinite(), "is infinite") if column[VALUE_COLUMN].is_infinite().any() else column


def normalize_decimals(column: pl.DataFrame, hemispheres: str = "") -> pl.DataFrame:
    """Coordinates and ratings, which are too small to have a thousands separator.

    `hemispheres` is the letters of the positive and the negative one, such as "NS". The values stay text, and the
    decoder rejects the invalid ones, because its messages never repeat a coordinate.
    """
    if parse_plain_numbers(column[VALUE_COLUMN]) is not None:
        return column
    text = VALUE.str.replace_many([",", "\u00b0"], [".", ""]).str.replace(NEGATIVE_PATTERN, "-${1}${2}")
    for letter, sign in zip(hemispheres, ("", "-"), strict=False):
        text = text.str.replace(rf"^{letter} ?([0-9.]+)$|^([0-9.]+) ?{letter}$", sign + "${1}${2}")
    return set_values(clean_scalar_text(column), text.str.strip_prefix("+"))


class AmountNormalizer:
    """Normalizes one file's column of prices, distances or counts. Its other values disambiguate 1,234 and 1.234."""

    def __init__(self, scan_column: ColumnScanner) -> None:
        self._detector = ConventionDetector(("decimal point", "decimal comma"), _parse_amounts, scan_column)
        self.currencies: set[str] = set()

    def normalize_amounts(self, column: pl.DataFrame) -> pl.DataFrame:
        numbers = parse_plain_numbers(column[VALUE_COLUMN])
        if numbers is not None and not column[VALUE_COLUMN].str.contains(r"\.[0-9]{3}$").any():
            return set_values(column, numbers)
        parsed = _parse_amounts(clean_scalar_text(column))
        self.currencies.update(parsed["currency"].drop_nulls().unique())
        is_ambiguous = self._detector.is_ambiguous
        self._detector.update_examples(parsed)
        if convention := self._detector.get_convention():
            amount = pl.coalesce(convention, *SEPARATORS_BY_CONVENTION)
        else:
            # An amount that is written with its currency has no more decimals than that currency.
            is_grouped = ~pl.col("currency").is_in(THREE_DECIMAL_CURRENCIES).fill_null(True)
            parsed = add_cause(parsed, is_ambiguous & ~is_grouped, AMBIGUOUS_CAUSE)
            amount = pl.max_horizontal(*SEPARATORS_BY_CONVENTION)
        parsed = add_cause(parsed, VALUE.is_not_null() & amount.is_null(), "is not a number or an amount of money")
        return set_values(parsed, amount)


def _parse_amounts(column: pl.DataFrame) -> pl.DataFrame:
    """Add the `currency`, and the amount under each convention. The amounts are null if the rest is no currency."""
    parts = column.with_columns(VALUE.str.extract_groups(AMOUNT_PATTERN).struct.unnest())
    # Only a currency may be on both sides, as in "$120 USD".
    affixes = pl.concat([parts["prefix"], parts["suffix"]]).drop_nulls().unique()
    valid_affixes = [affix for affix in affixes if not affix or _is_currency(affix)]
    number = pl.when(pl.col("prefix").is_in(valid_affixes) & pl.col("suffix").is_in(valid_affixes)).then("number")
    parts = parts.with_columns(number=number)
    currency = pl.coalesce(pl.col("suffix").replace("", None), pl.col("prefix").replace("", None))
    return parts.with_columns(
        currency=pl.when(pl.col("number").is_not_null()).then(currency),
        **{name: _parse_number(pl.col("number"), *marks) for name, marks in SEPARATORS_BY_CONVENTION.items()},
    )


def _parse_number(text: pl.Expr, decimal_mark: str, separator: str) -> pl.Expr:
    digits = _GROUPED_DIGITS.replace("SEPARATOR", separator)
    is_valid = text.str.contains(rf"^-?{digits}?(?:[{decimal_mark}][0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?$")
    plain_text = text.str.replace_many([separator, " ", "'", "\u2019", decimal_mark], ["", "", "", "", "."])
    return pl.when(is_valid).then(plain_text.cast(pl.Float64, strict=False))


@lru_cache(maxsize=1024)
def _is_currency(affix: str) -> bool:
    name = affix.removesuffix(".")
    if re.fullmatch(SIGN_PATTERN, name):
        return True
    spellings = (name, name.upper(), name.lower().removesuffix("s"))
    return any(Price.fromstring(f"{spelling} 1").currency == spelling for spelling in spellings)
