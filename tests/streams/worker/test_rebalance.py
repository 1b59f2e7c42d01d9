"""Stopping an assignment, which both a rebalance and a shutdown do."""

import asyncio
from unittest.mock import AsyncMock, MagicMock

from streams.settings import TopicSettings
from streams.worker.rebalance import RebalanceHandler


def test_a_shutdown_waits_for_the_batch_that_a_rebalance_is_finishing():
    """The shutdown closes the table next, which the batch still has to write."""
    steps = []

    async def run_pipeline(stopping):
        await stopping.wait()
        for _ in range(20):
            await asyncio.sleep(0)
        steps.append("batch written")

    async def shut_down(handler):
        await handler.stop_assignment()
        steps.append("table closed")

    async def run_scenario():
        app, pipeline = MagicMock(consumer_generation_id=1), MagicMock(run=run_pipeline)
        pipeline.context.settings.session_timeout_s = 60
        pipeline.offsets = MagicMock(commit_offsets=AsyncMock(), load_committed_offsets=AsyncMock())
        handler = RebalanceHandler(app, pipeline, MagicMock(), {}, TopicSettings(), steps.append)
        await handler.start_assignment()
        await asyncio.sleep(0)
        await asyncio.gather(handler.stop_assignment(), shut_down(handler))

    asyncio.run(run_scenario())
    assert steps == ["batch written", "table closed"]
