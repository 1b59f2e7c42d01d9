"""An object, or a prefix, in an object store, with the methods of `pathlib.Path` that Tripcast uses."""

import io
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any, Literal

from obstore.store import ObjectStore

from model.storage.clients import get_client, translate_errors

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta

type Listing = dict[str, Any]
"""The ObjectMeta of each entry of a directory, by name. A subdirectory has None."""

# The client's timeout covers a whole response, so a large object is downloaded in ranges.
DOWNLOAD_RANGE_BYTES = 8 << 20


@dataclass(frozen=True, order=True)
class StoreUrl:
    """A directory is a prefix of keys, so it exists only while it holds an object."""

    scheme: str
    bucket: str
    parts: tuple[str, ...] = ()
    _listings: dict[str, Listing] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return "/".join((f"{self.scheme}://{self.bucket}", *self.parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreUrl, (self.scheme, self.bucket, self.parts)

    def __truediv__(self, relative_path: str) -> StoreUrl:
        return self.joinpath(relative_path)

    def joinpath(self, *relative_paths: str) -> StoreUrl:
        parts = list(self.parts)
        for name in "/".join(relative_paths).split("/"):
            if name == "..":
                del parts[-1:]
            elif name not in ("", "."):
                parts.append(name)
        return replace(self, parts=tuple(parts))

    def resolve(self) -> StoreUrl:
        return self

    def with_listing_cache(self) -> StoreUrl:
        """This URL and those derived from it list each directory once, and do not see later changes."""
        return replace(self, _listings={})

    @property
    def client(self) -> ObjectStore:
        return get_client(self.scheme, self.bucket)

    @property
    def key(self) -> str:
        return "/".join(self.parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.bucket

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> StoreUrl:
        return self / ".."

    def get_metadata(self) -> ObjectMeta | None:
        """None if no object has this key."""
        if not self.parts:
            return None
        if self._listings is not None and self.parent.key in self._listings:
            return self._listings[self.parent.key].get(self.name)
        try:
            with translate_errors("read", self):
                return self.client.head(self.key)
        except FileNotFoundError:
            return None

    def is_file(self) -> bool:
        return self.get_metadata() is not None

    def is_dir(self) -> bool:
        return bool(self._list_entries())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator[StoreUrl]:
        return (self / name for name in self._list_entries())

    def glob(self, pattern: str, recurse_symlinks: bool = False) -> Iterator[StoreUrl]:
        if pattern.endswith("/"):
            yield from (entry for entry in self.glob(pattern.rstrip("/")) if entry.is_dir())
            return
        segment, _, rest = pattern.partition("/")
        if segment == "**":
            if self.is_dir():
                yield from self.glob(rest) if rest else [self]
            for entry in self.iterdir():
                yield from entry.glob(pattern) if rest or entry.is_dir() else [entry]
            return
        names = [segment] if segment in ("", ".", "..") else self._list_entries()
        for entry in (self / name for name in names if fnmatchcase(name, segment)):
            yield from entry.glob(rest) if rest else [entry]

    def read_bytes(self) -> bytes:
        with translate_errors("read", self):
            return bytes(self.client.get(self.key).bytes())

    def open(self, mode: Literal["rb"], buffering: int = DOWNLOAD_RANGE_BYTES) -> IO[bytes]:
        """A sequential reader, which raises StoreError if the object is replaced while it is read."""
        return io.BufferedReader(_RangeReader(self), buffering)

    def download(self, file: IO[bytes]) -> None:
        with self.open("rb") as reader:
            shutil.copyfileobj(reader, file)
        file.flush()

    def upload(self, content: IO[bytes] | bytes) -> None:
        """Atomic: a reader gets the whole old object or the whole new one."""
        with translate_errors("write", self):
            self.client.put(self.key, content)

    def replace(self, target: StoreUrl) -> None:
        """A copy within the bucket and then a deletion, so a crash can leave both objects."""
        with translate_errors("move", self):
            self.client.rename(self.key, target.key)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no creation."""

    def unlink(self) -> None:
        with translate_errors("delete", self):
            self.client.delete(self.key)

    def remove_tree(self) -> None:
        with translate_errors("delete", self):
            if keys := [metadata["path"] for metadata in self.client.list(self.key).collect()]:
                self.client.delete(keys)

    def _list_entries(self) -> Listing:
        listings = {} if self._listings is None else self._listings
        if self.key not in listings:
            if self.parts and self.parent.key in listings and listings[self.parent.key].get(self.name, True):
                return {}  # the parent lists it as a file, or not at all
            with translate_errors("list", self):
                result = self.client.list_with_delimiter(self.key or None)
            entries = [(metadata["path"], metadata) for metadata in result["objects"] if metadata["path"] != self.key]
            # A directory hides the empty object of the same name that Hadoop and cloud consoles write.
            listings[self.key] = {
                path.rpartition("/")[2]: metadata
                for path, metadata in (*entries, *((prefix, None) for prefix in result["common_prefixes"]))
            }
        return listings[self.key]


class _RangeReader(io.RawIOBase):
    def __init__(self, url: StoreUrl) -> None:
        self._url, self._position = url, 0
        with translate_errors("read", url):
            self._metadata = url.client.head(url.key)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._metadata["size"])
        if start < end:
            with translate_errors("read", self._url):
                options: GetOptions = {"range": (start, end), "if_match": self._metadata["e_tag"]}
                buffer[: end - start] = self._url.client.get(self._url.key, options=options).bytes()
        self._position = end
        return end - start
