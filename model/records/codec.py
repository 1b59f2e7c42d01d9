"""JSON encoding and decoding of records. One decoder validates every topic message, HTTP body and file row."""

import re
from typing import Any

import msgspec

from model.records import fields
from model.records.aliases import ENTITY_ID_FIELDS, group_names_by_role, resolve_aliases
from model.records.filters import MAX_FILTER_DEPTH
from model.records.record_types import (
    MAX_AHEAD_MS,
    MAX_BYTES,
    MAX_DEPTH,
    STREAMS,
    Campaign,
    Input,
    InvalidRecordError,
    Item,
    Record,
    User,
)

_MAX_IGNORED_NAMES = 128
_PLAIN_NAME = re.compile(r"[\w.$@ -]{1,64}", re.ASCII)
_ROW_DECODER = msgspec.json.Decoder(dict[str, Any])
_ENCODER = msgspec.json.Encoder(decimal_format="number")
# These have no aliases or attributes. A level of a filter is two levels of JSON.
_FILTER_STREAMS, _MAX_FILTER_STREAM_DEPTH = ("requests", "campaigns"), MAX_DEPTH + 2 * MAX_FILTER_DEPTH
# Each field of these has a length limit, so a valid record is within the size limit.
_BOUNDED_TYPES: dict[str, Any] = {stream: STREAMS[stream] for stream in ("behaviour", "location", "travel")}


class _EventDecoder:
    """Decodes straight into the record type, unless the event may have an alias.

    A strict decoder of field names detects that. It learns the names that a producer sends and that have no role, so
    that extra fields take the slow path only once.
    """

    def __init__(self, stream: str) -> None:
        self._stream, self._field_names = stream, STREAMS[stream].__struct_encode_fields__
        self._decode_typed = msgspec.json.Decoder(STREAMS[stream], strict=False).decode
        self._set_ignored_names(frozenset())

    def decode_event(self, value: bytes) -> Input:
        try:
            self._check_names(value)
        except msgspec.ValidationError:
            row = _decode_row(value)
            self._learn_names(row)
            return _build_record(self._stream, row)
        if self._ignored_names:  # the record's own fields are scalars
            _check_depth(value)
        return self._decode_typed(value)

    def _learn_names(self, row: dict[str, Any]) -> None:
        new_names = (row.keys() - self._ignored_names).difference(
            self._field_names, *group_names_by_role(tuple(row)).values()
        )
        names = self._ignored_names.union(filter(_PLAIN_NAME.fullmatch, new_names)) if new_names else ()
        if len(self._ignored_names) < len(names) <= _MAX_IGNORED_NAMES:
            self._set_ignored_names(frozenset(names))

    def _set_ignored_names(self, names: frozenset[str]) -> None:
        renames = {f"field_{index}": name for index, name in enumerate((*self._field_names, *names))}
        raw_fields = [(name, msgspec.Raw, None) for name in renames]
        name_checker = msgspec.defstruct("Names", raw_fields, rename=renames, forbid_unknown_fields=True, gc=False)
        self._ignored_names, self._check_names = names, msgspec.json.Decoder(name_checker).decode


_EVENT_DECODERS = {stream: _EventDecoder(stream) for stream in ("behaviour", "location", "travel", "reviews")}


def decode_record(stream: str, value: bytes | None, now_ms: int, max_bytes: int = MAX_BYTES) -> Any:
    """Decode `value` as a record of `stream`. Raises only InvalidRecordError, for any input."""
    if not value:
        raise InvalidRecordError("the message has no value")
    if len(value) > max_bytes:
        raise InvalidRecordError(f"the record has {len(value):,} bytes; the limit is {max_bytes:,}")
    max_depth = _MAX_FILTER_STREAM_DEPTH if stream in _FILTER_STREAMS else MAX_DEPTH
    try:
        decoder = _EVENT_DECODERS.get(stream)
        record: Any = decoder.decode_event(value) if decoder else _build_record(stream, _decode_row(value, max_depth))
    except RecursionError:
        raise InvalidRecordError(f"the record is nested more than {max_depth} levels deep") from None
    except msgspec.ValidationError as error:
        raise InvalidRecordError(str(error)[:300].replace("`$.", "`")) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidRecordError(f"not valid JSON in UTF-8 ({error})") from None
    except ValueError as error:
        raise InvalidRecordError(str(error)[:300]) from None
    if record.ts is not None and record.ts > now_ms + MAX_AHEAD_MS:
        raise InvalidRecordError("ts is more than 24 hours in the future")
    return record


def convert_row(stream: str, row: dict[str, Any], now_ms: int) -> Any:
    """`decode_record` of `row` as JSON, in which datetimes, decimals and UUIDs have their usual forms.

    On an event stream, `row` must have only the stream's own fields.
    """
    if record_type := _BOUNDED_TYPES.get(stream):
        try:
            record = msgspec.convert(row, record_type, strict=False)
            if record.ts <= now_ms + MAX_AHEAD_MS:
                return record
        except msgspec.ValidationError, UnicodeError:
            pass  # it is invalid, or has a value that only the encoder converts
    for name, value in row.items():
        if type(value) is bytes:  # JSON would hold it in base64, which is a different id
            raise InvalidRecordError(f"{name} is binary; it must be a string or a number")
    try:
        encoded = _ENCODER.encode(row)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidRecordError(f"a field has no JSON form ({type(error).__name__})") from None
    return decode_record(stream, encoded, now_ms)


def encode_record(record: Record) -> bytes:
    """Canonical JSON, which `decode_record` turns back into an equal record."""
    ts = getattr(record, "ts", None)
    would_parse_as_seconds = ts is not None and ts < fields.MIN_MILLISECOND_TIMESTAMP
    if not would_parse_as_seconds and not isinstance(record, (User, Item, Campaign)):
        return _ENCODER.encode(record)
    flat = msgspec.to_builtins(record)
    flat = flat.pop("attributes", {}) | flat
    for name in ("ts", "start", "end") if isinstance(record, Campaign) else ("ts",):
        if 0 < (getattr(record, name) or 0) < fields.MIN_MILLISECOND_TIMESTAMP:
            flat[name] /= 1000
    return _ENCODER.encode(flat)


def _decode_row(value: bytes, max_depth: int = MAX_DEPTH) -> dict[str, Any]:
    _check_depth(value, max_depth)
    return _ROW_DECODER.decode(value)


def _build_record(stream: str, row: dict[str, Any]) -> Input:
    record_type = STREAMS[stream]
    if stream in _FILTER_STREAMS:
        return msgspec.convert(row, record_type, strict=False)
    resolve_aliases(stream, row)
    declared_fields = {
        name: row.pop(name) for name in record_type.__struct_encode_fields__ if name in row and name != "attributes"
    }
    if stream in ENTITY_ID_FIELDS:
        declared_fields["attributes"] = {name: member for name, member in row.items() if member is not None}
    return msgspec.convert(declared_fields, record_type, strict=False)


def _check_depth(value: bytes, max_depth: int = MAX_DEPTH) -> None:
    if value.count(b"{") + value.count(b"[") > max_depth and _is_too_deep(msgspec.json.decode(value), max_depth):
        raise RecursionError


def _is_too_deep(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_is_too_deep(child, max_depth - 1) for child in children)
