"""Reads the lines of a text file, compressed or not, in bounded memory."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import Any, TextIO

from model.errors import UserError
from model.storage.clients import StoreError
from model.storage.locations import Location
from offline.data.normalization.read_statistics import FileStatistics

CHUNK_CHARACTERS = 4 << 20
# Far above the limit on a record, which applies after CSV cells are trimmed and unnamed columns dropped.
MAX_LINE_CHARACTERS = 4 << 20
# The search for the end of an overlong line stops here: a small gzip file can expand almost without limit.
MAX_SKIPPED_CHARACTERS = 1 << 30
COMPRESSIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    ".gz": ("gzip", gzip.open),
    ".zst": ("Zstandard", zstd.open),
    ".bz2": ("bzip2", bz2.open),
    ".xz": ("xz", lzma.open),
}


class LineReader:
    """Reads whole lines. An overlong one is rejected in `statistics` and returned blank, to keep the numbering."""

    def __init__(self, file: TextIO, statistics: FileStatistics, is_quoted: bool = False) -> None:
        """If `is_quoted`, a row continues on the next line while a double quote is open."""
        self._file, self._statistics, self._is_quoted = file, statistics, is_quoted
        self._line_count = 0
        self.overlong_line_numbers: set[int] = set()

    def read_line(self) -> str:
        """The next line, or "" at the end of the file."""
        return self.read_text(0)

    def read_text(self, character_count: int) -> str:
        """The next `character_count` characters, at most MAX_LINE_CHARACTERS, up to the next line end."""
        text = self._file.read(character_count) + self._file.readline(MAX_LINE_CHARACTERS + 1)
        self._line_count += text.count("\n") + (text[-1:] not in ("", "\n"))
        end = len(text) - text.endswith("\n")
        last_line_start = text.rfind("\n", 0, end) + 1
        if end - last_line_start > MAX_LINE_CHARACTERS:
            self._skip_overlong_line(text[last_line_start:])
            return text[:last_line_start] + "\n"
        return text

    def _skip_overlong_line(self, text: str) -> None:
        cause = f"the line has more than {MAX_LINE_CHARACTERS:,} characters"
        location = self._statistics.format_location(self._line_count)
        skipped_count = quote_count = 0
        while text:
            skipped_count, quote_count = skipped_count + len(text), quote_count + text.count('"')
            if skipped_count > MAX_SKIPPED_CHARACTERS:
                raise UserError(f"{location}: {cause}, and no end within {MAX_SKIPPED_CHARACTERS:,}")
            text = "" if text.endswith("\n") else self._file.readline(CHUNK_CHARACTERS)
        if self._is_quoted and quote_count % 2:
            raise UserError(f'{location}: {cause} and an unpaired quote ("), so the start of the next row is unknown')
        self.overlong_line_numbers.add(self._line_count)
        self._statistics.reject_rows([(self._line_count, cause)])


@contextmanager
def open_text(path: Location, errors: str = "strict") -> Iterator[TextIO]:
    """An object is streamed, with no copy on disk."""
    compression, decompress = COMPRESSIONS.get(path.suffix.lower(), ("text", lambda file: file))
    try:
        with path.open("rb") as binary_file, io.TextIOWrapper(decompress(binary_file), "utf-8-sig", errors) as file:
            yield file
    except UnicodeDecodeError as error:
        context = error.object[max(0, error.start - 20) : error.end + 20]
        raise UserError(f"{path} is not UTF-8 text near {context!r}; save it again as UTF-8") from None
    except (OSError, EOFError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
        if isinstance(error, StoreError) or getattr(error, "errno", None):  # gzip and bz2 raise OSError with no errno
            raise
        raise UserError(f"{path} is not a complete {compression} file: {error}") from None
