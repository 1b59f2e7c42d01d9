"""Stock Faust recovers a table, and prints the seconds taken: `BROKER CHANGELOG STATE`."""

import os
import sys
import time

import faust
import uvloop


async def recover_table(broker: str, changelog_topic: str, state_directory: str) -> None:
    app = faust.App(
        "stock-recovery",
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=state_directory,
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        stream_recovery_delay=0,
    )
    raw_types = {"key_type": bytes, "value_type": bytes}
    app.Table(
        "profiles", changelog_topic=app.topic(changelog_topic, allow_empty=True, acks=False, **raw_types), **raw_types
    )
    assignment_times = []
    app.on_partitions_assigned.connect(lambda *_, **__: assignment_times.append(time.monotonic()))
    await app.start()  # returns once the table has recovered
    print(time.monotonic() - assignment_times[0], flush=True)
    os._exit(0)  # Faust's shutdown is slow, and is not measured


if __name__ == "__main__":
    uvloop.run(recover_table(*sys.argv[1:]))
