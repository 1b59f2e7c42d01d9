"""An exclusive lock that a killed process does not keep: a file lock, or a lease in an object store."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from model.errors import UserError
from model.storage.conditional import ConditionalFile, WriteConflictError
from model.storage.locations import Location
from model.storage.store_url import StoreUrl

LEASE_TIMEOUT_S = 60.0
RENEWAL_INTERVAL_S = 10.0
POLL_INTERVAL_S = 0.5


class LeaseLostError(UserError):
    """Another process acquired a lease that this one did not renew in time."""


@contextmanager
def hold_lock(file: Location, busy_error: Exception | None = None) -> Iterator[Callable[[], None]]:
    """If another process holds the lock, raise `busy_error`, or wait if that is None.

    Yields a function to call before each write, which raises LeaseLostError if the lock is no longer held.
    """
    if isinstance(file, StoreUrl):
        lease = _Lease(file)
        lease.acquire(busy_error)
        try:
            yield lease.confirm_ownership
        finally:
            lease.release()
        return
    try:
        lock = FileLock(file).acquire(blocking=busy_error is None)
    except Timeout as error:
        raise busy_error or error from None
    with lock:
        yield lambda: None


class _Lease:
    """An object that holds `<holder token> <nonce>`, or nothing once released. Every write is conditional.

    The holder keeps changing the nonce. A contender acquires the lease once it has seen no change for LEASE_TIMEOUT_S,
    so no two clocks are compared.
    """

    def __init__(self, url: StoreUrl) -> None:
        self._file = ConditionalFile(url)
        self._token = secrets.token_hex(16).encode()
        self._renewed_at = 0.0
        self._mutex = threading.Lock()
        self._released = threading.Event()

    def acquire(self, busy_error: Exception | None) -> None:
        observed_content, observed_at = None, 0.0
        while True:
            content = self._file.read_content()
            if content != observed_content:
                if content and observed_content and busy_error:
                    raise busy_error
                observed_content, observed_at = content, time.monotonic()
            if not content or time.monotonic() - observed_at > LEASE_TIMEOUT_S:
                with suppress(WriteConflictError):
                    self._write_renewal()
                    break
            time.sleep(POLL_INTERVAL_S)
        threading.Thread(target=self._renew_until_released, name="lease", daemon=True).start()

    def confirm_ownership(self) -> None:
        """Also renews the lease if that is due, so that most of LEASE_TIMEOUT_S remains for the caller's write."""
        with self._mutex, suppress(WriteConflictError):
            if self._is_holder():
                if time.monotonic() - self._renewed_at >= RENEWAL_INTERVAL_S:
                    self._write_renewal()
                return
        raise LeaseLostError(
            f"another process acquired {self._file.location}, which this one had not renewed for {LEASE_TIMEOUT_S:g} s"
        )

    def release(self) -> None:
        """If the store is unreachable, the lease expires instead."""
        self._released.set()
        with self._mutex, suppress(OSError, WriteConflictError):
            if self._is_holder():
                self._file.write_content(b"")  # a deletion cannot be conditional

    def _is_holder(self) -> bool:
        return (self._file.read_content() or b"").startswith(self._token)

    def _write_renewal(self) -> None:
        started_at = time.monotonic()
        self._file.write_content(b"%s %s" % (self._token, secrets.token_hex(8).encode()))
        self._renewed_at = started_at

    def _renew_until_released(self) -> None:
        with suppress(LeaseLostError):  # the holder's next confirmation raises it
            while not self._released.wait(max(self._renewed_at + RENEWAL_INTERVAL_S - time.monotonic(), 0.1)):
                with suppress(OSError):
                    self.confirm_ownership()
