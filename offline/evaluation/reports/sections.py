"""Report sections, which both the HTML page and the terminal render."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    """One section of a report. Every string is plain text."""

    title: str
    text: str = ""
    table: list[list[str]] = field(default_factory=list)  # the header row comes first
    figure: Figure | None = None


def format_timestamp(ts: int | None) -> str:
    """Format Unix milliseconds as a UTC date and time, and None as a dash."""
    return "-" if ts is None else f"{datetime.fromtimestamp(ts / 1000, UTC):%Y-%m-%d %H:%M} UTC"
