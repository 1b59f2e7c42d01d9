"""An archive on an S3-compatible server."""

from datetime import date, timedelta
from itertools import count

import pytest

from model.errors import UserError
from model.records.record_types import Item, Travel, User
from model.storage.conditional import ConditionalFile
from model.storage.locks import LeaseLostError
from model.storage.store_url import StoreUrl
from offline.data.data_directory import DataDirectory
from streams.archive import retention
from streams.archive.deletions import DeletionStates
from streams.archive.rows import ReceivedRecord, build_data_frame
from streams.archive.store import open_store
from streams.settings import ArchiveSettings
from tests.fixtures.object_store import list_keys
from tests.support.files import read_stream

TODAY, TS = date(2024, 1, 10), 1_700_000_000_000


class SimulatedCrash(BaseException):
    pass


def add_records(store, stream, *records, age_days=0):
    rows = build_data_frame(stream, [ReceivedRecord(record, TS + 10) for record in records])
    store.add_part(stream, TODAY - timedelta(days=age_days), rows)


def read_user_ids(url, stream):
    return sorted(record.user_id for record in read_stream(DataDirectory(url), stream))


def test_deletion_and_retention_remove_rows_from_the_store(store_url):
    with open_store(store_url) as store:
        add_records(store, "travel", Travel("expired", "t", TS), age_days=5)
        add_records(store, "travel", Travel("deleted", "t", TS), Travel("kept", "t", TS))
        add_records(store, "travel", Travel("deleted", "other", TS))
        add_records(store, "items", Item("t", TS, price=1), Item("t", TS + 1, price=2), age_days=5)
        add_records(store, "users", User("expired", TS), User("kept", TS), age_days=5)
        add_records(store, "users", User("deleted", TS + 1, deleted=True))
        store.commit()
        assert retention.erase_deleted_users(store, DeletionStates(store), TODAY) == 2
        assert retention.expire_rows(store, ArchiveSettings(retention_days=3), TODAY) == 3
    assert read_user_ids(store_url, "travel") == ["kept"] and read_user_ids(store_url, "users") == ["deleted", "kept"]
    assert [item.price for item in read_stream(DataDirectory(store_url), "items")] == [2]
    assert [key.partition("/")[0] for key in list_keys(store_url)] == [
        *(".archive", ".archive"),  # the checkpoint and the lease, and no staged part
        *("items", "travel", "users", "users"),
    ]


def test_a_crash_at_any_write_commits_all_parts_and_offsets_or_none(store_url, monkeypatch):
    def inject_crash(step):
        def wrapper(target, *arguments):
            step(target, *arguments)
            if not str(getattr(target, "location", "")).endswith("lock") and next(steps) == crash_step:
                raise SimulatedCrash

        return wrapper

    def copy_without_deleting(source, target):
        target.upload(source.read_bytes())
        source.unlink()

    monkeypatch.setattr(StoreUrl, "replace", copy_without_deleting)  # so that a crash can come between the two
    for owner, name in ((StoreUrl, "upload"), (StoreUrl, "unlink"), (ConditionalFile, "write_content")):
        monkeypatch.setattr(owner, name, inject_crash(getattr(owner, name)))
    outcomes = []
    for crash_step in range(7):
        steps, url = count(), store_url / str(crash_step)
        with pytest.raises(SimulatedCrash), open_store(url) as store:
            add_records(store, "travel", Travel("a", "t", TS))
            add_records(store, "travel", Travel("b", "t", TS))
            store.checkpoint.offsets = {"topic": {0: 2}}
            store.commit()
        with open_store(url) as store:
            outcomes.append((store.checkpoint.offsets, read_user_ids(url, "travel")))
        assert not list_keys(url / ".archive/aside")
    assert outcomes == [({}, [])] * 2 + [({"topic": {0: 2}}, ["a", "b"])] * 5


def test_a_second_run_is_rejected_and_one_that_lost_its_lease_commits_nothing(store_url, frequent_renewals):
    with open_store(store_url) as store:
        with pytest.raises(UserError, match=f"another archive run is writing to {store_url}"), open_store(store_url):
            pass
        add_records(store, "travel", Travel("a", "t", TS))
        (store_url / ".archive/lock").upload(b"other holder")
        with pytest.raises(LeaseLostError):
            store.commit()
    assert not (store_url / ".archive/ledger.json").exists() and not store.list_parts("travel")
