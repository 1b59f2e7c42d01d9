"""Debezium's change events: in their envelope, or flattened by its ExtractNewRecordState transformation."""

import base64
from decimal import Decimal
from typing import Any, NamedTuple

_UNAVAILABLE_VALUE = "__debezium_unavailable_value"  # PostgreSQL omits a large column that an update did not change
_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MAX_DECIMAL_BYTES = 64


class Change(NamedTuple):
    row: dict[str, Any] | None
    """None if the event changes no row."""
    is_deletion: bool
    envelope: dict[str, Any]


def unwrap_change(event: Any) -> Change:
    """Raises ValueError for an event that is not a change of one row."""
    if not isinstance(event, dict):
        raise ValueError("a Debezium event must be an object")
    if "op" in event and ("after" in event or "before" in event or "source" in event):
        envelope, operation = event, event["op"]
        row = event.get("before" if operation == "d" else "after")
    else:
        envelope = {name[2:]: value for name, value in event.items() if name.startswith("__")}
        operation = "d" if str(envelope.get("deleted")).lower() == "true" else envelope.get("op", "u")
        row = {name: value for name, value in event.items() if not name.startswith("__")}
    if operation == "m":  # a logical decoding message
        return Change(None, False, envelope)
    if operation == "t":
        raise ValueError("`op` is t, a truncation, which names no row; delete the rows instead")
    if operation not in ("c", "r", "u", "d"):
        raise ValueError("`op` is not one of c, r, u, d, t, m")
    if not isinstance(row, dict) and operation != "d":
        raise ValueError("`after` is not an object; for MongoDB, apply the ExtractNewDocumentState transformation")
    columns = row.items() if isinstance(row, dict) else ()
    return Change({name: _decode_column(name, value) for name, value in columns}, operation == "d", envelope)


def unwrap_connect_json(value: Any) -> Any:
    """The payload of Kafka Connect's JSON with `schemas.enable`, with decimals decoded. Other values are unchanged."""
    if isinstance(value, dict) and len(value) == 2 and "schema" in value and "payload" in value:
        try:
            return _apply_connect_schema(value["schema"], value["payload"])
        except AttributeError, KeyError, TypeError, RecursionError:
            raise ValueError("`schema` is not a Kafka Connect schema") from None
    return value


def _apply_connect_schema(schema: Any, value: Any, name: str = "payload") -> Any:
    if schema and isinstance(value, str) and schema.get("name") == _CONNECT_DECIMAL:
        return _decode_decimal(name, value, schema["parameters"]["scale"])
    if schema and isinstance(value, dict):
        schemas = {field["field"]: field for field in schema.get("fields", ())}
        return {key: _apply_connect_schema(schemas.get(key), member, key) for key, member in value.items()}
    return value


def _decode_column(name: str, value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"scale", "value"}:  # io.debezium.data.VariableScaleDecimal
        return _decode_decimal(name, value["value"], value["scale"])
    return None if value == _UNAVAILABLE_VALUE else value


def _decode_decimal(name: str, unscaled: Any, scale: Any) -> int | float:
    """`unscaled` is a big-endian two's complement integer, in base64 if the format is JSON."""
    try:
        data = unscaled if isinstance(unscaled, bytes) else base64.b64decode(unscaled, validate=True)
        if len(data) > _MAX_DECIMAL_BYTES or abs(int(scale)) > 2 * _MAX_DECIMAL_BYTES:
            raise ValueError
        number = Decimal(f"{int.from_bytes(data, signed=True)}e{-int(scale)}")
    except ValueError, TypeError, ArithmeticError:
        raise ValueError(f"`{name[:40]}` is not a valid decimal") from None
    return int(number) if number == number.to_integral_value() else float(number)
