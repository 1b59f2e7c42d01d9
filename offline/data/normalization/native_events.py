"""A shortcut for JSON events that need no normalizing, which costs less than extracting their columns."""

from operator import attrgetter
from typing import Any

from model.records.record_types import MAX_BYTES, STREAMS
from offline.data.normalization.batches import get_decoder

# The decoder accepts only two kinds of value that normalizing would change: a text in scientific notation, perhaps with
# an escaped plus sign, and a date that passes as a Unix time before 1977.
SCIENTIFIC_MARKERS = (b"e+", b"E+", b"\\u002")
MIN_PLAIN_TIMESTAMP_MS = 210_000_000_000


def decode_native_events(lines: list[bytes], stream: str, max_timestamp_ms: int) -> list[Any] | None:
    """The records of `lines`, which have no alias; None if one of them may need normalizing or is invalid."""
    text = b"\n".join(lines)
    if max(map(len, lines)) > MAX_BYTES or any(marker in text for marker in SCIENTIFIC_MARKERS):
        return None
    try:
        records = get_decoder(STREAMS[stream]).decode_lines(text)
    except ValueError, RecursionError:
        return None
    times = list(filter(None, map(attrgetter("ts"), records)))
    return None if times and (min(times) < MIN_PLAIN_TIMESTAMP_MS or max(times) > max_timestamp_ms) else records
