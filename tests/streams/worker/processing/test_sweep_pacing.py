import pytest

from streams.worker.processing.sweep_pacing import MAX_ITEMS_PER_STEP, MIN_ITEMS_PER_STEP, TIME_FRACTION, SweepPacer

STEP_S = 0.005


def simulate_steps(pacer, start_s, has_live_work):
    """The `item_limit` of each step in 2,000 iterations of STEP_S."""
    limits = []
    for iteration in range(2000):
        now = start_s + iteration * STEP_S
        if pacer.is_step_due(now, has_live_work(iteration)):
            limits.append(pacer.item_limit)
            pacer.record_step(now + STEP_S)
    return limits


@pytest.mark.parametrize("period", [1, 3], ids=["backlog", "steady input with gaps"])
def test_steps_are_small_and_rate_limited_only_while_there_is_input(period):
    pacer = SweepPacer()
    idle_limits = simulate_steps(pacer, 0, lambda _: False)
    assert len(idle_limits) == 2000 and idle_limits[-1] == MAX_ITEMS_PER_STEP
    busy_limits = simulate_steps(pacer, 10, lambda iteration: iteration % period == 0)
    assert set(busy_limits) == {MIN_ITEMS_PER_STEP}
    assert len(busy_limits) == pytest.approx(2000 * TIME_FRACTION, rel=0.1)
