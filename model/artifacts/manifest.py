"""A bundle's manifest: its format, sizes, checksums and validation metrics."""

from pathlib import Path
from typing import Annotated

import msgspec

from model.errors import UserError
from model.records.fields import MAX_TIMESTAMP_MS

FORMAT = 2
MANIFEST_FILE = "manifest.json"
Timestamp = Annotated[int, msgspec.Meta(ge=0, le=MAX_TIMESTAMP_MS)]


class InvalidBundleError(UserError):
    """A bundle that must not be served."""


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    version: str = "unpublished"
    created: Timestamp
    trained_until: Timestamp | None  # the watermark: the newest event in training, ignoring future timestamps
    sizes: dict[str, int] = {}
    validation: dict[str, float] = {}
    choices: dict[str, str | int] = {}  # the options that training selected
    features: dict[str, list[str]] = {}  # the names of the scorer's columns, by group; not in format 1
    checksums: dict[str, str] = {}


class _FormatHeader(msgspec.Struct):
    format: int


def read_manifest(directory: Path) -> Manifest:
    try:
        text = (directory / MANIFEST_FILE).read_bytes()
        stored_format = msgspec.json.decode(text, type=_FormatHeader).format
        if not 1 <= stored_format <= FORMAT:
            raise InvalidBundleError(
                f"model {directory.name} has format {stored_format}, and this Tripcast reads up to {FORMAT}: upgrade it"
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (OSError, msgspec.DecodeError, UnicodeError) as error:
        raise InvalidBundleError(f"model {directory.name} has no readable {MANIFEST_FILE}: {error}") from None
    if manifest.trained_until is not None:  # release 0.1.0 could take it from an event dated in the future
        manifest.trained_until = min(manifest.trained_until, manifest.created)
    return manifest
