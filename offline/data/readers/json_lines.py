"""Reads JSON lines, or one JSON array, as batches of objects."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Any

import msgspec

from model.errors import UserError
from offline.data.normalization.object_batch import ObjectBatch
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.readers.text import LineReader, open_text

# Smaller than a CSV chunk, because Python objects are several times larger than their text.
CHUNK_CHARACTERS = 1 << 20
ARRAY_CHUNK_ROWS = 10_000
MAX_ARRAY_CHARACTERS = 1 << 28  # an array is parsed whole
PREFIX_CHARACTERS = 1000
MAX_STRUCT_FIELDS = 100

LineChunk = tuple[range, list[bytes]]
"""Line numbers, and the lines."""

_DECODER = msgspec.json.Decoder(dict[str, Any])
_DECODE_ERRORS = (ValueError, RecursionError)  # msgspec's and json's errors, and UnicodeError, are ValueErrors


def read_json(statistics: FileStatistics, parses_all_values: bool = False) -> Iterator[ObjectBatch]:
    # Bytes that are not UTF-8 pass through unchanged, so that only the line that contains them is rejected.
    with open_text(statistics.path, errors="surrogateescape") as file:
        prefix = file.read(PREFIX_CHARACTERS)
    if "\0" in prefix[:8]:
        raise UserError(f"{statistics.path} is not UTF-8 text; save it again as UTF-8")
    if re.match(r'\s*\{\s*\n\s*"', prefix):
        raise UserError(f"{statistics.path} is indented JSON; write one object per line, as `jq -c .` does")
    is_array = re.match(r"\s*\[\s*(\{|\]\s*$|$)", prefix)
    decode_lines = partial(_decode_objects, statistics) if parses_all_values else _LineDecoder(statistics).decode_lines
    return starmap(decode_lines, _read_array(statistics) if is_array else read_line_chunks(statistics))


def read_line_chunks(statistics: FileStatistics) -> Iterator[LineChunk]:
    with open_text(statistics.path, errors="surrogateescape") as file:
        reader, first_line_number = LineReader(file, statistics), 1
        while text := reader.read_text(CHUNK_CHARACTERS):
            lines = text.encode(errors="surrogateescape").removesuffix(b"\n").split(b"\n")
            yield range(first_line_number, first_line_number + len(lines)), lines
            first_line_number += len(lines)


def _read_array(statistics: FileStatistics) -> Iterator[LineChunk]:
    statistics.position_name = "row"
    with open_text(statistics.path) as file:
        text = file.read(MAX_ARRAY_CHARACTERS + 1)
    if len(text) > MAX_ARRAY_CHARACTERS:
        raise UserError(
            f"{statistics.path} is one JSON array of more than {MAX_ARRAY_CHARACTERS:,} characters; "
            "write one object per line, as `jq -c '.[]'` does"
        )
    try:
        elements = msgspec.json.decode(text, type=list[msgspec.Raw])
    except _DECODE_ERRORS as error:
        try:
            elements = msgspec.json.decode(_replace_nan(text), type=list[msgspec.Raw])
        except _DECODE_ERRORS:
            raise UserError(f"{statistics.path} is one JSON array, but not valid JSON ({error})") from None
    for offset in range(0, len(elements), ARRAY_CHUNK_ROWS):
        lines = list(map(bytes, elements[offset : offset + ARRAY_CHUNK_ROWS]))
        yield range(offset + 1, offset + 1 + len(lines)), lines


class _LineDecoder:
    """Decodes one file's lines into structs of the names seen so far, which take half the time of dicts."""

    def __init__(self, statistics: FileStatistics) -> None:
        self._statistics = statistics
        self._names: list[str] = []
        self._extracted_names: set[str] = set()

    def decode_lines(self, line_numbers: Sequence[int], lines: list[bytes]) -> ObjectBatch:
        # A value that no earlier batch needed is left unparsed.
        is_parsed = {name: name in self._extracted_names for name in self._names}
        if 0 < len(is_parsed) <= MAX_STRUCT_FIELDS:
            with suppress(*_DECODE_ERRORS):  # an invalid line, or a new name
                structs = list(map(_build_struct_decoder(tuple(is_parsed.items())).decode, lines))
                extract_values = partial(self._extract_values, structs, is_parsed)
                return ObjectBatch(line_numbers, self._names, extract_values, lines)
        batch = _decode_objects(self._statistics, line_numbers, lines)
        self._names = list(dict.fromkeys([*self._names[: MAX_STRUCT_FIELDS + 1], *batch.names]))
        return batch

    def _extract_values(self, structs: list[Any], is_parsed: dict[str, bool], name: str) -> list[Any]:
        self._extracted_names.add(name)
        values = map(attrgetter(f"field_{list(is_parsed).index(name)}"), structs)
        return list(values if is_parsed[name] else map(_parse_raw_value, values))


def _parse_raw_value(value: msgspec.Raw) -> object:
    """A value that cannot be parsed, such as 1e999, stays raw, and no field accepts that."""
    try:
        return msgspec.json.decode(value)
    except _DECODE_ERRORS:
        return value


@lru_cache(maxsize=16)
def _build_struct_decoder(columns: tuple[tuple[str, bool], ...]) -> msgspec.json.Decoder[Any]:
    """Each of `columns` is a name, and whether to parse its values."""
    fields: list[Any] = [
        (f"field_{index}", Any, msgspec.field(default=None, name=name))
        if is_parsed
        else (f"field_{index}", msgspec.Raw, msgspec.field(default=msgspec.Raw(b"null"), name=name))
        for index, (name, is_parsed) in enumerate(columns)
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Line", fields, gc=False, forbid_unknown_fields=True))


def _decode_objects(statistics: FileStatistics, line_numbers: Sequence[int], lines: list[bytes]) -> ObjectBatch:
    valid_line_numbers, objects, valid_lines, rejections = [], [], [], []
    for line_number, line in zip(line_numbers, lines, strict=True):
        if not line.strip():
            continue
        try:
            try:
                row = _DECODER.decode(line)
            except msgspec.DecodeError:
                if b"NaN" not in line:
                    raise
                row = _DECODER.decode(line := _replace_nan(line.decode()))
        except _DECODE_ERRORS as error:
            rejections.append((line_number, _describe_error(error)))
        else:
            valid_line_numbers.append(line_number)
            objects.append(row)
            valid_lines.append(line)
    statistics.reject_rows(rejections)
    return ObjectBatch.from_objects(valid_line_numbers, objects, valid_lines)


def _replace_nan(text: str) -> bytes:
    """Python's json module writes a dataframe's missing values as NaN, which is not JSON."""
    value = json.loads(text, parse_constant=lambda name: None if name == "NaN" else float(name))
    return json.dumps(value, ensure_ascii=False).encode()


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the record is nested too deeply"
    return str(error) if isinstance(error, msgspec.ValidationError) else f"not valid JSON in UTF-8 ({error})"
