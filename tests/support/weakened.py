"""`tripcast` with one safeguard disabled, to show that the chaos run detects it: `weakened.py guard worker ...`."""

import asyncio
import sys

from streams.worker.processing.offsets import OffsetTracker
from streams.worker.processing.writer import BatchWriter
from streams.worker.state.producer import PartitionBatch
from tripcast.cli import main

_pending_sends: set[asyncio.Task[list[int]]] = set()


async def _send_without_waiting(
    self: BatchWriter, changelog: list[PartitionBatch], others: list[PartitionBatch]
) -> None:
    """As stock Faust does: enqueue the messages and continue without awaiting their acknowledgement."""
    task = asyncio.create_task(self.producer.send_batches(changelog + others))
    _pending_sends.add(task)
    task.add_done_callback(lambda done: (_pending_sends.discard(done), done.cancelled() or done.exception()))


SAFEGUARDS = {
    "guard": (OffsetTracker, "_check_position", lambda self, tp, position: True),
    "delivery": (BatchWriter, "_send_batches", _send_without_waiting),
}

if __name__ == "__main__":
    owner, name, replacement = SAFEGUARDS[sys.argv.pop(1)]
    assert hasattr(owner, name)
    setattr(owner, name, replacement)
    main()
