"""Determines which of two conventions a column uses, such as day first or month first, from all of its values."""

from collections.abc import Callable, Iterable

import polars as pl

from offline.data.normalization.values import VALUE, VALUE_COLUMN, clean_scalar_text

ColumnScanner = Callable[[], Iterable[pl.DataFrame]]
"""Reads one column's text values again, from the start of the file."""


class ConventionDetector:
    """Collects the values that are valid under only one of `conventions`.

    `parse` adds a column for each convention, with the parsed value, or null where the value is invalid under it.
    """

    def __init__(
        self, conventions: tuple[str, str], parse: Callable[[pl.DataFrame], pl.DataFrame], scan_column: ColumnScanner
    ) -> None:
        self._conventions, self._parse, self._scan_column = conventions, parse, scan_column
        self._has_scanned = False
        self.example_by_convention: dict[str, str] = {}
        self.is_ambiguous = (pl.col(conventions[0]) != pl.col(conventions[1])).fill_null(False)

    def update_examples(self, parsed: pl.DataFrame) -> None:
        """Add the examples in the chunk `parsed`. If it needs one and has none, search the file, at most once."""
        self._add_examples(parsed)
        if self.example_by_convention or self._has_scanned or not parsed.select(self.is_ambiguous.any()).item():
            return
        self._has_scanned = True
        for column in self._scan_column():
            self._add_examples(self._parse(clean_scalar_text(column.unique(VALUE_COLUMN, maintain_order=True))))
            if self.example_by_convention:
                return

    def _add_examples(self, parsed: pl.DataFrame) -> None:
        for convention, other in (self._conventions, self._conventions[::-1]):
            example = parsed.select(VALUE.filter(pl.col(convention).is_not_null() & pl.col(other).is_null()).first())
            if example.item() is not None:
                self.example_by_convention.setdefault(convention, example.item())

    def get_convention(self) -> str | None:
        """None if the examples so far show neither convention, or both."""
        return next(iter(self.example_by_convention)) if len(self.example_by_convention) == 1 else None
