"""JSON that is validated against its JSON Schema."""

from collections.abc import Mapping
from typing import Any

import jsonschema_rs
import msgspec

from model.mapping.text_formats import parse_json


class JsonSchemaCodec:
    def __init__(self, schema: str, references: Mapping[str, str]) -> None:
        def retrieve_reference(uri: str) -> Any:
            """Only the registry's references resolve: a schema must not make a worker fetch a URL or a file."""
            name = max((name for name in references if f"/{uri}".endswith(f"/{name}")), key=len)
            return msgspec.json.decode(references[name])

        self._validator = jsonschema_rs.validator_for(
            msgspec.json.decode(schema), retriever=retrieve_reference, validate_formats=False
        )

    def decode_payload(self, payload: bytes) -> Any:
        value = parse_json(payload)
        try:
            self._validator.validate(value)
        except ValueError as error:  # its message quotes the input
            rule = "/".join(map(str, getattr(error, "schema_path", ())))
            raise ValueError(f"the JSON violates its schema at #/{rule[:200]}") from None
        return value

    def encode_payload(self, value: Any) -> bytes:
        return msgspec.json.encode(value)
