"""Where data and models are kept: a local path, or a URL in an object store."""

import re
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path, PurePath

from obstore.store import LocalStore, ObjectStore

from model.errors import UserError
from model.storage.clients import STORE_BUILDERS, get_client
from model.storage.store_url import StoreUrl

Location = Path | StoreUrl
"""Picklable and hashable. `location / "name"` joins, and `str(location)` is the input of `parse_location`."""

# With one slash too, which is what `Path` makes of a URL.
_SCHEME_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_URL_PATTERN = re.compile(r"\w+://([\w.-]+)(/[^?\x00-\x1f\x7f]*)?", re.ASCII)


def parse_location(value: str | Location) -> Location:
    """An error does not quote `value`, because a malformed URL may hold a password or a token."""
    if isinstance(value, StoreUrl):
        return value
    if not (scheme_match := _SCHEME_PATTERN.match(str(value))):
        return Path(value)
    scheme = scheme_match[1].lower()
    if scheme not in STORE_BUILDERS:
        raise UserError(f"the URL scheme {scheme}:// is not supported; use s3://, gs://, az:// or a local path")
    if not (url_match := _URL_PATTERN.fullmatch(str(value))):
        raise UserError(f"the URL must have the form {scheme}://BUCKET/PREFIX, with no credentials, port or query")
    return StoreUrl(scheme, url_match[1]) / (url_match[2] or "")


def parse_local_path(value: str | Path) -> Path:
    if scheme_match := _SCHEME_PATTERN.match(str(value)):
        raise UserError(f"expected a local path, not a URL with the scheme {scheme_match[1]}://")
    return Path(value)


def open_store(location: Location) -> ObjectStore:
    """An obstore store whose keys are relative to `location`. A local directory is created if it is missing."""
    if isinstance(location, StoreUrl):
        return get_client(location.scheme, location.bucket, location.key)
    return LocalStore(location, mkdir=True)


def cache_listings(directory: Location) -> Location:
    """For reading a tree once: an object store then gets one request for each directory, and none for each entry."""
    return directory.with_listing_cache() if isinstance(directory, StoreUrl) else directory


def list_matches(directory: Location, pattern: str) -> list[Location]:
    """The matches of the glob `pattern`, in path order."""
    matches: Iterable[Location] = directory.glob(pattern, recurse_symlinks=True)
    return sorted(matches, key=attrgetter("parts"))


def get_relative_parts(location: Location, root: Location) -> tuple[str, ...]:
    return PurePath(*location.parts).relative_to(PurePath(*root.parts), walk_up=True).parts


def get_fingerprint(file: Location) -> str:
    """A text that changes whenever the content of `file` may have."""
    if isinstance(file, Path):
        status = file.stat()
        return f"{status.st_size}-{status.st_mtime_ns}"
    if (metadata := file.get_metadata()) is None:
        raise FileNotFoundError(f"there is no object {file}")
    return f"{metadata['size']}-{metadata['e_tag']}"
