from hypothesis import given
from hypothesis import strategies as st

from streams.worker.processing import throttle as throttle_module
from streams.worker.processing.throttle import OutputThrottle

INTERVAL_S = 10


@given(st.lists(st.tuples(st.integers(0, 12), st.sets(st.sampled_from("abcd"))), max_size=40))
def test_lists_respect_the_minimum_interval_and_no_final_list_is_lost(steps):
    throttle, now, sent_at, pending_since = OutputThrottle(INTERVAL_S), 0, {}, {}
    for batch_number, (elapsed_s, changed_users) in enumerate([*steps, (INTERVAL_S, set())]):
        now += elapsed_s
        pending_since = dict.fromkeys(changed_users, batch_number) | pending_since
        admitted = [user for user in sorted(changed_users) if throttle.admit_user(user, 1, batch_number, now)]
        for user in [*admitted, *throttle.release_users(now, limit=100)]:
            assert now - sent_at.get(user, -INTERVAL_S) >= INTERVAL_S
            sent_at[user] = now
            del pending_since[user]
        assert throttle.oldest_held_batch == min(pending_since.values(), default=None)
    assert not pending_since


def test_held_lists_above_the_limit_are_released_early(monkeypatch):
    monkeypatch.setattr(throttle_module, "MAX_TRACKED_USERS", 3)
    throttle = OutputThrottle(INTERVAL_S)
    for now, user in enumerate("abcde"):
        assert [throttle.admit_user(user, action, 1, now) for action in (1, 2, 1)] == [True, False, False]
    assert throttle.release_users(5, limit=100) == {"a": 2, "b": 2}
