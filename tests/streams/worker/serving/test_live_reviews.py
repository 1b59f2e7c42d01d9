import time
from dataclasses import replace

from model.artifacts.registry import Registry
from model.records.record_types import Request, Review
from offline.synthetic.vocabulary import HOTEL_ASPECTS
from offline.training.glohorec.fitting import fit_glohorec
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support import audit

NOW_S = int(time.time())
ASPECT_BY_USER = {"ana": "pool", "bo": "wifi"}


def test_a_review_changes_the_list_for_a_new_city_immediately_and_a_new_model_keeps_it(
    cluster, topics, start_worker, bundle, log, tmp_path
):
    registry = Registry(tmp_path / "models")
    registry.promote_version(registry.add_bundle(bundle))
    worker = start_worker(models=registry.directory).wait_until_ready()

    def request_lists():
        send_records(cluster, topics, [Request(user, place="Lisbon", topic="hotel", k=3) for user in ASPECT_BY_USER])
        wait_until_committed(cluster, topics, worker)
        return {user: lists[-1] for user, lists in audit.read_recommendations(cluster, topics, "responses").items()}

    def assert_lists_match_aspects(lists, version):
        for user, aspect in ASPECT_BY_USER.items():
            top_item = lists[user].items[0]
            assert lists[user].model == version and top_item.item_id.startswith(f"lisbon-{aspect}-hotel")
            reason_keyword = top_item.reason.removeprefix("Known for ").split(",")[0]
            assert (
                top_item.reason.endswith("fits your reviews")
                and reason_keyword in " ".join(HOTEL_ASPECTS[aspect].praise).lower()
            )

    before = request_lists()
    assert before["ana"].items == before["bo"].items

    # The same hotel and rating, in another city: only the review text differs.
    texts = {user: " ".join(HOTEL_ASPECTS[aspect].complaints) for user, aspect in ASPECT_BY_USER.items()}
    send_records(
        cluster, topics, [Review(user, "singapore-spa-hotel-1", 3, text, NOW_S) for user, text in texts.items()]
    )
    wait_until_committed(cluster, topics, worker)
    assert_lists_match_aspects(request_lists(), registry.read_pointer().live)

    retrained = fit_glohorec(log.reviews, log.catalogue, seed=1)
    assert retrained.topic_words != bundle.hotel_model.topic_words
    registry.promote_version(second_version := registry.add_bundle(replace(bundle, hotel_model=retrained)))
    worker.wait_until(lambda: worker.get_json("/v1/users/anyone/recommendations")["model"] == second_version)
    assert_lists_match_aspects(request_lists(), second_version)
