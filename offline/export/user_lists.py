"""Computes the list of every user of a data directory, one shard per task, and writes the lists to one file."""

import os
import time
import uuid
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from model.artifacts.registry import Registry
from model.engine import Engine
from model.errors import UserError
from model.profiles import profile_rows
from model.profiles.entry_format import TIME_MASK
from model.records.item_fold import ItemFold
from model.records.record_types import Campaign, Request
from model.settings import Placement, Rules, get_field_names, get_list_length
from model.storage.atomic import open_replacement
from model.storage.locations import Location
from offline.data.data_directory import DataDirectory
from offline.data.event_log import EventLog
from offline.data.event_reading import EVENT_STREAMS
from offline.data.runs import ShardedRun
from offline.execution.progress import Stage
from offline.execution.results import OutputWriter, Result
from offline.export.file_formats import build_field_table, encode_lists, is_parquet_path, write_parquet

BATCH_ITEM_COUNT = 40_000  # of all lists in one batch
COMPUTING = Stage("computing the lists", 2, 6)


@dataclass(frozen=True)
class ListSpecification:
    """All that a task needs to build the engine. Every user gets the list for `request`, whose `user_id` is unused."""

    export_id: str  # compared alone, so that a process builds one engine for all its tasks
    models: Location = field(compare=False)
    version: str = field(compare=False)
    rules: Rules = field(compare=False)
    placements: Mapping[str, Placement] = field(compare=False)
    request: Request = field(compare=False)
    now_ms: int = field(compare=False)  # one time, so a campaign cannot end midway
    campaigns: tuple[Campaign, ...] = field(default=(), compare=False)
    item_log: Result[EventLog] | None = field(default=None, compare=False)

    @classmethod
    def from_live_model(
        cls, models: Location, rules: Rules, placements: Mapping[str, Placement], request: Request
    ) -> ListSpecification:
        version, now_ms = Registry(models).get_live_version(), time.time_ns() // 1_000_000
        return cls(uuid.uuid4().hex, models.resolve(), version, rules, placements, request, now_ms)


class _ShardLists(NamedTuple):
    batches: list[Result[bytes]]
    list_count: int


def write_lists(
    specification: ListSpecification,
    directory: DataDirectory,
    run: ShardedRun,
    path: Path,
    on_progress: Callable[[str], None],
) -> int:
    """Replace `path` atomically, and return the number of lists. If this raises, `path` is unchanged."""
    is_parquet = is_parquet_path(path)
    if not any(map(directory.has_stream, EVENT_STREAMS)):
        raise UserError(f"{directory.path} has no users: it has none of {', '.join(EVENT_STREAMS)}")
    campaigns = tuple(directory.iterate_records("campaigns"))
    # The rejected row may be a block, and a list that has been sent cannot be recalled.
    if directory.statistics.rejected_count:
        raise UserError("nothing was exported: correct or remove the campaigns that are refused above")
    with open_replacement(path, f"-{os.getpid()}") as file, run.open_log(on_progress) as log:
        runner, specification = log.runner, replace(specification, campaigns=campaigns, item_log=log.item_log)
        runner.wait_for(log.item_log, log.shards)
        runner.progress.expect_stages([COMPUTING], log.summary.entry_count)
        inputs = [(shard, runner.create_writer()) for shard in log.shards.results]
        shards = runner.map(COMPUTING, _compute_lists, inputs, specification, is_parquet)
        field_table = runner.load(runner.reduce(COMPUTING, _encode_field_table, specification)) if is_parquet else None
        runner.wait_for(shards)
        on_progress(f"writing {path}")
        batches = (batch.load_value() for shard in shards for batch in shard.batches)
        if is_parquet:
            write_parquet(batches, pl.read_ipc(field_table) if field_table else None, file)
        else:
            file.writelines(batches)
        return sum(shard.list_count for shard in shards)


@lru_cache(maxsize=1)
def _build_engine(specification: ListSpecification) -> Engine:
    assert specification.item_log
    bundle, item_log = (
        Registry(specification.models).load_bundle(specification.version),
        specification.item_log.load_value(),
    )
    engine, fold = Engine(bundle, specification.rules, specification.placements), ItemFold(item_log.items)
    for record in specification.campaigns:
        engine.campaigns.add_record(record)
    engine.catalogue.add_unlisted_items(sorted(item_log.item_id_by_key.values()))
    engine.catalogue.upsert_items(map(fold.get_item, fold))
    return engine


def _compute_lists(
    shard_and_writer: tuple[Result[EventLog], OutputWriter], specification: ListSpecification, is_parquet: bool
) -> _ShardLists:
    """A user with no event left is omitted."""
    shard, writer = shard_and_writer[0].load_value(), shard_and_writer[1]
    engine, request = _build_engine(specification), specification.request
    if is_parquet:  # the fields are joined when the file is written
        request = copy(request)
        request.fields = []
    batch_size, batches, list_count = (
        BATCH_ITEM_COUNT // get_list_length(request, engine.rules, engine.placements),
        [],
        0,
    )
    for index, start in enumerate(range(0, len(shard.user_ids), batch_size)):
        user_ids = shard.user_ids[start : start + batch_size]
        profiles = shard.build_profile_batch(range(start, start + len(user_ids)), TIME_MASK)
        has_events = profile_rows.summarize_profiles(profiles).has_events.tolist()
        user_ids, rows = list(compress(user_ids, has_events)), list(compress(profiles.to_rows(), has_events))
        lists = engine.render_recommendations(user_ids, rows, [request] * len(rows), now_ms=specification.now_ms)
        batches.append(writer.store_value(index, encode_lists(lists, is_parquet)))
        list_count += len(lists)
    return _ShardLists(batches, list_count)


def _encode_field_table(specification: ListSpecification) -> bytes | None:
    field_names = get_field_names(specification.request, specification.placements)
    table = build_field_table(_build_engine(specification).catalogue.items, field_names) if field_names else None
    return None if table is None else table.write_ipc(None).getvalue()
