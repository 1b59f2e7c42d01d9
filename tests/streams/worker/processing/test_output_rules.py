"""Which lists are published, and when."""

import json
import time

from model.profiles import profile_rows
from model.records.record_types import Behaviour, Request, Travel, User
from streams.kafka.changelog_format import FEED_ROW_PREFIX
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support import audit

NOW_S = int(time.time())
PLACEMENTS = json.dumps({"home": {"k": 3, "push": True}})


def test_a_held_list_survives_a_crash_and_a_clean_stop(cluster, topics, start_worker):
    worker = start_worker(
        worker__min_interval_s=3600, worker__session_timeout_s=3, placements=PLACEMENTS
    ).wait_until_ready()

    def read_list_times():
        return [
            recommendation.as_of // 1000 - NOW_S
            for recommendation in audit.read_recommendations(cluster, topics)["eager"]
        ]

    def send_behaviour(second):
        previous_count = worker.get_metrics()["tripcast_events_total"]
        send_records(cluster, topics, [Behaviour("eager", f"p{second}", NOW_S + second)])
        worker.wait_until(lambda: worker.get_metrics()["tripcast_events_total"] > previous_count)

    for second in (1, 2, 3):
        send_behaviour(second)
    worker.wait_until(lambda: audit.count_uncommitted(cluster, topics) == 2)
    assert read_list_times() == [1]
    worker.kill()

    worker.start()
    wait_until_committed(cluster, topics, worker)
    assert read_list_times() == [1, 3]

    send_behaviour(4)
    assert read_list_times() == [1, 3]
    assert worker.stop() == 0
    assert read_list_times() == [1, 3, 4]
    assert audit.count_uncommitted(cluster, topics) == 0
    pushed_lists = audit.read_recommendations(cluster, topics, "feeds")["home:eager"]
    assert [recommendation.as_of // 1000 - NOW_S for recommendation in pushed_lists] == [1, 3, 4]


def test_output_can_be_limited_to_cold_users_and_changed_lists(cluster, topics, start_worker, bundle):
    worker = start_worker(
        worker__cold_only=True, worker__skip_unchanged=True, worker__min_interval_s=0.5, placements=PLACEMENTS
    )
    trip = bundle.items[0].item_id

    def send_and_read_lists(*records):
        send_records(cluster, topics, records)
        wait_until_committed(cluster, topics, worker)
        return audit.read_recommendations(cluster, topics)

    published = send_and_read_lists(
        Behaviour("cold", "unheard-of", NOW_S), Travel("warm", trip, NOW_S), Request("warm", "r")
    )
    assert not any(published.get("warm", []))
    assert [
        recommendation.request_id for recommendation in audit.read_recommendations(cluster, topics, "responses")["warm"]
    ] == ["r"]
    assert len(published["cold"]) == 1
    assert len(send_and_read_lists(Behaviour("cold", "also-unheard-of", NOW_S))["cold"]) == 1
    assert worker.get_metrics()["tripcast_held_back_total"] >= 1
    assert send_and_read_lists(Travel("cold", trip, NOW_S))["cold"][-1] is None
    pushed = audit.read_recommendations(cluster, topics, "feeds")
    assert [bool(feed) for feed in pushed["home:cold"]] == [True, False] and not any(pushed.get("home:warm", []))


def test_idle_users_expire_but_their_deletions_stay(cluster, topics, start_worker):
    """Metarank 1543."""
    deleted_user_events = [Behaviour("erased", "p", NOW_S - 20), User("erased", NOW_S - 10, deleted=True)]
    idle_events = [Behaviour(f"idle{index}", "p", NOW_S) for index in range(1000)]
    send_records(cluster, topics, [*idle_events, *deleted_user_events, Behaviour("erased", "later", NOW_S)])
    worker = start_worker(worker__idle_days=2 / 86_400, placements=PLACEMENTS)
    worker.wait_until(lambda: worker.get_metrics()["tripcast_expired_users_total"] == 1001)
    send_records(cluster, topics, deleted_user_events[:1])
    wait_until_committed(cluster, topics, worker)
    assert audit.read_changelog_rows(cluster, topics).keys() == {"erased"}
    assert profile_rows.is_erased(audit.read_changelog_rows(cluster, topics)["erased"])
    assert all(lists[-1] is None for lists in audit.read_recommendations(cluster, topics).values())
    pushed = audit.read_recommendations(cluster, topics, "feeds")
    assert len(pushed) == 1001 and all(lists[-1] is None for lists in pushed.values())
    changelog = audit.read_last_values(cluster, topics.get_name("changelog"))
    assert not any(value for key, value in changelog.items() if key.startswith(FEED_ROW_PREFIX))
