"""Vectors from the joint graph of shopping and travel."""

import numpy as np
import pytest

from model.algorithms.graph import SHOPPING_DOMAIN, embed_domains
from model.kernels.algebra import decode_bfloat16
from model.profiles.entry_format import TIME_MASK
from model.records.record_types import Behaviour, Travel
from offline.data.event_log import EventLog
from offline.training.embeddings.graph import CROSS_DOMAIN_WEIGHT, GraphChoice, JointGraph, fit_graph_embeddings
from offline.training.embeddings.tokenization import generate_token_batches
from offline.training.holdout import TokenizedCases
from tests.support.training_stages import build_token_table, run_counting_stages

START_S, TASTE_COUNT = 1_700_000_000, 4


def generate_events():
    """Only products 0 to 4 and items 0 to 4 of a taste share users. Users of one domain link the others to those."""
    rng = np.random.default_rng(0)
    for index in range(900):
        taste, user_id, kind = index % TASTE_COUNT, f"u{index}", index // 300
        for number in rng.permutation(5 if kind == 0 else 20)[:4] if kind != 1 else ():
            yield Behaviour(user_id, f"{taste}-{number}", START_S)
        for number in rng.permutation(5 if kind == 0 else 20)[:4] if kind != 2 else ():
            yield Travel(user_id, f"{taste}-{number}", START_S)
    for index in range(400):
        yield Behaviour(f"new{index}", f"{index % TASTE_COUNT}-{5 + index % 15}", START_S)


@pytest.fixture(scope="module")
def fit_and_tokens():
    log = EventLog.from_records(generate_events())
    token_table, (items, columns, statistics, _) = build_token_table(log), run_counting_stages(log)
    (tokens,) = generate_token_batches(log, token_table.vocabulary, np.arange(900, 1300), TIME_MASK)
    item_tastes = np.array([int(item.item_id[0]) for item in items])
    return (
        lambda choice: fit_graph_embeddings([log], token_table, columns, statistics, choice, 1, 0),
        tokens,
        item_tastes,
    )


def test_users_of_one_domain_connect_products_and_items_that_share_no_user(fit_and_tokens):
    fit, tokens, item_tastes = fit_and_tokens
    graph, _ = fit(GraphChoice())
    scores = embed_domains(tokens, graph.token_vectors)[:, SHOPPING_DOMAIN] @ decode_bfloat16(graph.item_vectors).T
    top_tastes = item_tastes[np.argsort(-scores)[:, :20]]
    assert (top_tastes == np.arange(400)[:, None] % TASTE_COUNT).mean() > 0.95


@pytest.mark.parametrize("is_informative", [True, False])
def test_validation_drops_the_graph_unless_it_predicts_later_events(fit_and_tokens, is_informative):
    fit, tokens, item_tastes = fit_and_tokens
    rng = np.random.default_rng(0)
    tastes = np.arange(400) % TASTE_COUNT if is_informative else np.arange(400) // 100
    item_indices = np.array([rng.choice(np.flatnonzero(item_tastes == taste)) for taste in tastes])
    graph, choice = fit(TokenizedCases(tokens, item_indices))
    assert graph.item_vectors.any() == (choice.rank > 0) == is_informative


def test_products_and_sampled_pairs_follow_the_dense_adjacency_matrix():
    histories = {"u": ("ab", "xy"), "v": ("abc", ""), "w": ("c", "xyz"), "t": ("", "zx")}
    log = EventLog.from_records(
        record_type(user_id, name, START_S)
        for user_id, names in histories.items()
        for record_type, domain_names in zip((Behaviour, Travel), names, strict=True)
        for name in domain_names
    )
    graph = JointGraph([log], build_token_table(log), user_share=1, seed=0)
    expected = np.zeros((6, 6))
    for shopping, travel in graph._members.toarray().reshape(-1, 2, 6):
        links = np.outer(shopping + travel, shopping + travel)
        links[np.outer(shopping, travel) + np.outer(travel, shopping) > 0] = CROSS_DOMAIN_WEIGHT
        expected += links * (1 - np.eye(6)) / (shopping + travel).sum()
    assert graph._multiply(np.eye(6, dtype=np.float32)) == pytest.approx(expected, abs=1e-6)
    frequencies = np.bincount(graph._sample_pairs(200_000) @ (6, 1), minlength=36).reshape(6, 6) / 200_000
    assert frequencies == pytest.approx(expected / expected.sum(), abs=0.003)
