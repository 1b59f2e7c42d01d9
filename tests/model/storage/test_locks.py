"""Conditional writes and leases, on an S3-compatible server."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from model.storage import locks
from model.storage.conditional import ConditionalFile, WriteConflictError
from model.storage.locks import LeaseLostError, hold_lock

HOLDER_PROGRAM = """
import sys
from model.storage import locks
from model.storage.locations import parse_location

locks.RENEWAL_INTERVAL_S = 0.1
with locks.hold_lock(parse_location(sys.argv[1])) as confirm_lock:
    print("acquired", flush=True)
    input()
    try:
        confirm_lock()
    except locks.LeaseLostError:
        print("lost")
"""


class BusyError(Exception):
    pass


@pytest.mark.parametrize("initial_content", [None, b"initial"])
def test_exactly_one_of_concurrent_conditional_writes_succeeds(store_url, initial_content):
    url, barrier = store_url / "file", Barrier(3)
    if initial_content:
        url.upload(initial_content)

    def try_write(content):
        file = ConditionalFile(url)
        assert file.read_content() == initial_content
        barrier.wait()
        try:
            file.write_content(content)
        except WriteConflictError:
            return None
        return content

    with ThreadPoolExecutor(barrier.parties) as pool:
        results = pool.map(try_write, [b"%d" % index for index in range(barrier.parties)])
    assert list(filter(None, results)) == [url.read_bytes()]


def test_a_write_that_was_already_applied_is_no_conflict(store_url):
    file = ConditionalFile(store_url / "file")
    file.location.upload(b"first")
    file.write_content(b"first")
    file.write_content(b"second")
    assert file.location.read_bytes() == b"second"


def test_a_lease_excludes_other_holders(store_url, frequent_renewals):
    (counter := store_url / "counter").upload(b"0")

    def increment_counter(_):
        with hold_lock(store_url / "lock"):
            counter.upload(b"%d" % (int(counter.read_bytes()) + 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(increment_counter, range(9)))
    assert counter.read_bytes() == b"9"


def test_a_lease_is_kept_while_renewed_and_taken_from_a_stopped_process(store_url, frequent_renewals, monkeypatch):
    url = store_url / "lock"
    command = [sys.executable, "-c", HOLDER_PROGRAM, str(url)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        try:
            assert holder.stdout.readline() == "acquired\n"
            with pytest.raises(BusyError), hold_lock(url, BusyError()):
                pass
            holder.send_signal(signal.SIGSTOP)  # to others, the same as a killed process
            monkeypatch.setattr(locks, "LEASE_TIMEOUT_S", 0.5)
            with hold_lock(url) as confirm_lock:
                holder.send_signal(signal.SIGCONT)
                assert holder.communicate("\n")[0] == "lost\n"
                confirm_lock()  # the former holder's release changed nothing
        finally:
            holder.kill()


def test_an_abandoned_lease_is_not_busy(store_url, frequent_renewals, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_TIMEOUT_S", 0.1)
    (url := store_url / "lock").upload(b"token nonce")
    with hold_lock(url, BusyError()) as confirm_lock:
        confirm_lock()
        url.upload(b"other holder")
        with pytest.raises(LeaseLostError, match=str(url)):
            confirm_lock()
    assert url.read_bytes() == b"other holder"
