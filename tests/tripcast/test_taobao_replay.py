"""Real shopping logs, from the public layout to a worker, with no row unaccounted for."""

import gzip
import re

from model.records.record_types import Behaviour
from offline.data.data_directory import DataDirectory
from tests.fixtures.brokers import run_command
from tests.fixtures.workers import wait_until_committed


def test_each_taobao_row_is_applied_filtered_or_refused(shared_data, cluster, topics, start_worker, tmp_path):
    files = sorted((shared_data / "formats").glob("taobao_*.csv.gz"))
    rows = [line for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    import_output = run_command(cluster, topics, "import", "taobao", *files, "--data", tmp_path / "data").stdout
    chunks = DataDirectory(tmp_path / "data").read_records("behaviour")
    events: list[Behaviour] = [event for chunk in chunks for event in chunk]
    categories = set(sorted({event.category for event in events})[::10])
    worker = start_worker(categories=",".join(categories))

    replay_output = run_command(cluster, topics, "replay", "--data", tmp_path / "data").stdout
    wait_until_committed(cluster, topics, worker)

    metrics = worker.get_metrics()
    applied_count, filtered_count = metrics["tripcast_events_total"], metrics["tripcast_filtered_total"]
    rejected_count = sum(
        int(count.replace(",", "")) for count in re.findall(r"([\d,]+) refused", import_output + replay_output)
    )
    print(f"{len(rows):,} rows: {applied_count:,.0f} applied, {filtered_count:,.0f} filtered, {rejected_count} refused")
    assert len(files) == 2
    assert 0 < applied_count == sum(event.category in categories for event in events)
    assert applied_count + filtered_count + rejected_count + metrics["tripcast_dead_letters_total"] == len(rows)
    assert metrics["tripcast_forwarded_total"] == 0
