"""Avro, decoded with the writer's schema. Paths select fields by name, so every version of a schema maps alike."""

import io
from collections.abc import Mapping
from typing import Any

import fastavro
import msgspec
from fastavro import _read_py as python_reader

_COMPLEX_KEYS = ("type", "fields", "items", "values")


class AvroCodec:
    def __init__(self, schema: str, references: Mapping[str, str]) -> None:
        """`references` is in dependency order."""
        self._is_recursive = False
        named_schemas: dict[str, Any] = {}
        for text in (*references.values(), schema):
            self._schema = fastavro.parse_schema(self._prepare_schema(msgspec.json.decode(text), ()), named_schemas)
        # The compiled reader has no recursion limit, so a deeply nested message would overflow the stack.
        self._read_datum = (python_reader if self._is_recursive else fastavro).schemaless_reader

    def decode_payload(self, payload: bytes) -> Any:
        buffer = io.BytesIO(payload)
        try:
            value = self._read_datum(buffer, self._schema, None)
        except Exception as error:  # fastavro raises many built-in types, and some quote the input
            raise ValueError(f"not valid Avro for its schema ({type(error).__name__})") from None
        if buffer.tell() != len(payload):
            raise ValueError("not valid Avro for its schema (trailing bytes)")
        return value

    def encode_payload(self, value: Any) -> bytes:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, self._schema, value)
        return buffer.getvalue()

    def _prepare_schema(self, node: Any, ancestors: tuple[str, ...]) -> Any:
        """Detect recursion, and keep timestamps as integers: a datetime would only be converted back."""
        if isinstance(node, list):
            return [self._prepare_schema(child, ancestors) for child in node]
        if not isinstance(node, dict):
            self._is_recursive |= str(node).rpartition(".")[2] in ancestors
            return node
        if "timestamp-" in str(node.get("logicalType")):
            return node["type"]
        if node.get("type") == "array" and node.get("items") == "null":  # a few bytes could declare 2**63 elements
            raise ValueError("an array of null is not supported")
        if "fields" in node:
            ancestors = (*ancestors, node["name"].rpartition(".")[2])
        return node | {key: self._prepare_schema(node[key], ancestors) for key in _COMPLEX_KEYS if key in node}
