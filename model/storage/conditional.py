"""Compare-and-swap on a small file."""

from typing import TYPE_CHECKING, Any

from obstore.exceptions import AlreadyExistsError, PreconditionError

from model.errors import UserError
from model.storage.atomic import replace_file
from model.storage.clients import translate_errors
from model.storage.locations import Location
from model.storage.store_url import StoreUrl

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutResult


class WriteConflictError(UserError):
    """The object changed between a read and a conditional write."""


class ConditionalFile:
    """A write succeeds only if the file is as it was last read or written.

    An object store enforces this. For a local file, the caller must hold a lock from the read to the write.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self._put_mode: Any = "create"

    def read_content(self) -> bytes | None:
        """None if the file does not exist."""
        try:
            if not isinstance(self.location, StoreUrl):
                return self.location.read_bytes()
            with translate_errors("read", self.location):
                response = self.location.client.get(self.location.key)
                self._expect_version(response.meta)
                return bytes(response.bytes())
        except FileNotFoundError:
            self._put_mode = "create"
            return None

    def write_content(self, content: bytes) -> None:
        """Atomic. After a WriteConflictError, read again before another write."""
        if not isinstance(self.location, StoreUrl):
            return replace_file(self.location, content)
        with translate_errors("write", self.location):
            try:
                self._expect_version(self.location.client.put(self.location.key, content, mode=self._put_mode))
            except AlreadyExistsError, PreconditionError:
                # If a response is lost, the client's retry conflicts with its own first attempt.
                if self.read_content() != content:
                    raise WriteConflictError(
                        f"another process changed {self.location} meanwhile, so it was not overwritten"
                    ) from None

    def _expect_version(self, metadata: ObjectMeta | PutResult) -> None:
        """S3 and Azure compare the ETag, and Google Cloud Storage the version."""
        identifiers = {"e_tag": metadata["e_tag"], "version": metadata["version"]}
        self._put_mode = {name: value for name, value in identifiers.items() if value is not None}
