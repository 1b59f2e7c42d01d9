"""Checks the lists that a peer has published against the textbook recommender with exact search."""

import msgspec
import numpy as np

from benchmarks.baselines import textbook
from benchmarks.throughput.measurements import LoadGenerator
from benchmarks.throughput.workload import Workload
from streams.kafka.reading import get_offset_range, read_offset_range

# Searches are tuned on other queries than these, so the recall of a sample can fall slightly short of the target.
_MIN_RECALL = textbook.TARGET_RECALL - 0.03
_MIN_CLUSTER_AGREEMENT = 0.99  # rounding can decide between two centroids
_SCORE_TOLERANCE = 1e-3


def check_published_lists(generator: LoadGenerator, workload: Workload) -> float:
    """Return the recall of the lists so far. Raises if it is too low, or if their scores or clusters are wrong."""
    run, directory = generator.run, workload.peer_model_directory
    offsets = get_offset_range(run.consumer, run.topics.get_name("recommendations"))
    published = {
        message.key: msgspec.json.decode(message.value)
        for messages in read_offset_range(run.consumer, *offsets)
        for message in messages
    }
    encoder, warm_profiles = textbook.UserEncoder(directory), workload.load_list("profiles.msgpack")
    items = textbook.load_matrix(directory, "items", encoder.names.width)
    index_by_id = {item_id: index for index, item_id in enumerate(encoder.names.items)}
    queries, results, has_expected_cluster = [], [], []
    # Topics have no common order, so only a user with one event has a known profile.
    for _, key, value, ts in generator.messages[: generator.sent_count].unique("key", keep="none").iter_rows():
        warm_profile = msgspec.json.decode(warm_profiles[int(key[1:]) % len(warm_profiles)])
        profile = textbook.update_profile(warm_profile, msgspec.json.decode(value))
        queries.append(encoder.encode_user(profile))
        picks = published[key]["items"]
        results.append([index_by_id[pick["item_id"]] for pick in picks])
        has_expected_cluster.append(published[key]["cluster"] == profile["cluster"])
        scores, expected_scores = [pick["score"] for pick in picks], items[results[-1]] @ queries[-1]
        if published[key]["as_of"] != ts or not np.allclose(scores, expected_scores, atol=_SCORE_TOLERANCE):
            raise RuntimeError(
                f"{run.system} published {published[key]}; expected as_of {ts}, scores {expected_scores}"
            )
    recall = textbook.compute_recall(results, np.array(queries), items, textbook.compute_thresholds(queries, items))
    if recall < _MIN_RECALL or np.mean(has_expected_cluster) < _MIN_CLUSTER_AGREEMENT:
        raise RuntimeError(
            f"the lists of {run.system} have recall {recall:.3f}, expected at least {_MIN_RECALL:.2f}, and "
            f"{np.mean(has_expected_cluster):.1%} of them have the expected cluster"
        )
    return round(recall, 4)
