"""Lists equal those of a brute-force reference, over random catalogues, filters, campaigns and placements."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.artifacts.bundle import Bundle
from model.artifacts.parameters import EXHAUSTIVE_LIMITS, MIN_CANDIDATE_LIMITS
from model.engine import Engine
from model.pipeline.batch import RecommendationPipeline
from model.profiles.event_batch import EventBatch
from model.profiles.profile_rows import ProfileBatch
from model.records.campaign_fold import CampaignFold
from model.records.codec import decode_record
from model.records.record_types import Item, Request, Travel
from model.settings import Placement, Rules
from tests.fixtures.bundles import RELEASE_BUNDLE
from tests.support import list_reference

NOW_MS = 1_800_000_000_000
DATES = ["2027-01-31", "2027-02-01", "2027-03-15"]
VALUES = {
    "topic": ["hotel", "ski", "beach"],
    "place": ["Oslo", "Lima", "Cairo"],
    "price": [0, 49.99, 50, 120.5],
    "stars": [3, 4, "4.0", 4.1, -1, "unrated"],
    "airport": ["LIS", "lis", "OPO", "007"],
    "amenities": ["pool", "spa", "gym", True],
    "departs": DATES,
    "rooms.beds": [1, 2],
}
USER_VALUES = {
    "home": ["LIS", "opo", "Oslo", 4],
    "budget": [49.99, 50, 4.1, "none"],
    "leave": DATES,
    "vip": [True, False],
}
BOUNDS = [0, 2, 4, 4.1, 49.99, "50", *DATES]


def draw_filter(random, values_by_field, operands, depth=0):
    """`operands` are the references to the user that it may have."""
    if depth < 2 and random.random() < 0.4:
        children = [draw_filter(random, values_by_field, operands, depth + 1) for _ in range(random.randint(1, 3))]
        return random.choice([{"and": children}, {"or": children}, {"or": children}, {"not": children[0]}])
    field, values = random.choice([*values_by_field.items(), ("missing", ["x"])])
    operators = random.sample(list(list_reference.COMPARISONS), random.randint(1, 2))
    conditions = [
        {"eq": random.choice(values)},
        {"in": random.sample(values, random.randint(0, len(values)))},
        {"in": random.sample(values, len(values) // 2 + 1)},
        {operator: random.choice(BOUNDS + operands) for operator in operators},
        *({"eq": operand} for operand in random.sample(operands, min(len(operands), 1))),
    ]
    return {"field": field, **random.choice(conditions)}


def draw_subset(random, members, probability):
    return {name: value for name, value in members.items() if random.random() < probability}


def draw_item(random, item_id):
    members = {name: random.choice(values) for name, values in VALUES.items()}
    members |= {name: random.sample(VALUES[name], random.randint(0, 3)) for name in ("amenities", "departs")}
    members["rooms"] = [{"beds": members.pop("rooms.beds")}, {"beds": 2}]
    return {"item_id": item_id, "available": random.random() < 0.9, **draw_subset(random, members, 0.85)}


def draw_campaign(random, version, draw_item_filter):
    action = random.choice(["boost", "boost", "pin", "pin", "bury", "block"])
    parameters = {"boost": {"weight": random.choice([0.1, 5])}, "pin": {"position": random.randint(1, 7), "count": 3}}
    conditions = {
        "deleted": True,
        "audience": draw_filter(random, USER_VALUES, []),
        "start": NOW_MS + random.choice([0, 1]),
        "end": NOW_MS + 2,
        "placements": [random.choice(["home", "email"])],
    }
    required = {"campaign_id": f"c{random.randrange(6)}", "version": version, "action": action}
    optional = draw_subset(random, parameters.get(action, {}), 0.7) | draw_subset(random, conditions, 0.15)
    return required | {"filter": draw_item_filter()} | optional


def decode(stream, row):
    return decode_record(stream, json.dumps(row).encode(), NOW_MS)


def build_scenario(random, bundle):
    """An engine whose catalogue has changed since it cached the conditions, and the same data for the reference."""
    trained_ids = [item.item_id for item in bundle.items]
    item_ids = random.sample(trained_ids, random.choice([3, 30, 90])) + [
        f"new-{n}" for n in range(random.choice([0, 50]))
    ]
    item_values, operands = VALUES | {"item_id": item_ids[:5]}, [{"user": name} for name in USER_VALUES]

    def draw_item_filter():
        return draw_filter(random, item_values, operands)

    campaigns = [draw_campaign(random, version, draw_item_filter) for version in range(random.randint(0, 8))]
    options = {
        "k": 7,
        "filter": draw_item_filter(),
        "max_per_place": 1,
        "campaigns": random.choice([False, ["c0", "c1"]]),
    }
    placements = {"home": draw_subset(random, options, 0.4)}
    rules = Rules(k=9, max_per_place=3, max_per_topic=4, complement_days=0, new_item_share=0)
    fold = CampaignFold(
        decode("campaigns", row) for row in random.choices(campaigns, k=len(campaigns)) + campaigns[::-1]
    )
    engine = Engine(bundle, rules, {"home": Placement(**placements["home"])}, fold)

    users, rows, removed_ids, requests = [], [], [], []
    for user_id in ("a", "b", "c"):
        attributes = {name: random.sample(values, random.randint(1, 2)) for name, values in USER_VALUES.items()}
        users.append(draw_subset(random, attributes, 0.7))
        batch, event_ids = EventBatch(), random.sample(item_ids, 3)
        batch.add_event(decode("users", {"user_id": user_id, **users[-1]}), 1)
        for item_id, action in zip(event_ids, ("click", "book", "dismiss"), strict=True):
            batch.add_event(Travel(user_id, item_id, NOW_MS - 1000, action), NOW_MS)
        rows += engine.update_profiles(batch, [None], 0).profiles.profile_batch.to_rows()
        removed_ids.append(event_ids[1:])
        options = {
            "k": random.randint(3, 30),
            "filter": draw_item_filter(),
            "placement": "home",
            "ts": NOW_MS + random.randrange(3),
        }
        rare_options = {"max_price": 50, "exclude": item_ids[:2], "include": random.choices([*item_ids, "?"], k=40)}
        requests.append(
            {"user_id": user_id} | draw_subset(random, options, 0.5) | draw_subset(random, rare_options, 0.2)
        )

    scenario = SimpleNamespace(
        engine=engine, rows=rows, requests=[decode("requests", row) for row in requests], cases=[]
    )
    engine.catalogue.upsert_items(Item(item_id, available=False) for item_id in trained_ids)
    items = {}
    for changed_ids in (item_ids[: len(item_ids) // 2], item_ids[len(item_ids) // 4 :]):
        get_page(scenario, None)
        items |= {item_id: draw_item(random, item_id) for item_id in changed_ids}
        engine.catalogue.upsert_items(decode("items", items[item_id]) for item_id in changed_ids)
    scenario.items = items
    for user, removed, request in zip(users, removed_ids, requests, strict=True):
        placement = placements.get(request.get("placement"), {})
        active = list_reference.select_campaigns(
            campaigns, user, request.get("placement"), placement, request.get("ts", NOW_MS)
        )
        caps = {} if "include" in request else {"place": rules.max_per_place, "topic": rules.max_per_topic}
        scenario.cases.append(
            SimpleNamespace(
                user=user,
                campaigns=active,
                eligible_ids=list_reference.find_eligible_ids(items, user, removed, request, placement, active),
                k=request.get("k") or placement.get("k") or len(request.get("include", ())) or rules.k,
                caps=caps | ({"place": 1} if "max_per_place" in placement else {}),
            )
        )
    return scenario


def get_page(scenario, page):
    for request in scenario.requests:
        request.page = page
    recommendations = scenario.engine.recommend(list("abc"), scenario.rows, scenario.requests, now_ms=NOW_MS)
    return [[(pick.item_id, pick.score, pick.promoted) for pick in entry.items] for entry in recommendations]


def get_all_pages(scenario):
    """The non-empty pages of each request."""
    pages = [get_page(scenario, None)]
    while any(pages[-1]) and len(pages) < 34:
        pages.append(get_page(scenario, len(pages) + 1))
    return [list(filter(None, request_pages)) for request_pages in zip(*pages, strict=True)]


def compute_base_scores(pipeline, row, request):
    """The scorer's output for every available item, with no filter or campaign."""
    profiles = pipeline.encode_profiles(ProfileBatch.from_rows([row]))
    queries = pipeline.build_queries(["u"], profiles.profile_batch, [Request("u", ts=request.ts)])
    (candidates,) = pipeline.generate_candidates(profiles, queries)
    item_ids = [pipeline.catalogue.items[index].item_id for index in candidates.items]
    return dict(zip(item_ids, candidates.scores, strict=True))


@pytest.fixture(scope="module")
def bundles():
    """The same model with exhaustive retrieval, and with retrieval that misses most items."""
    bundle = Bundle.load(RELEASE_BUNDLE)
    retrieval = bundle.retrieval._replace(prototypes=bundle.retrieval.prototypes[:2])
    return [
        replace(bundle, retrieval=retrieval._replace(candidate_limits=limits))
        for limits in (EXHAUSTIVE_LIMITS, MIN_CANDIDATE_LIMITS)
    ]


@pytest.mark.slow
@settings(max_examples=100)
@given(random=st.randoms(use_true_random=True))
def test_every_page_equals_the_reference(bundles, random):
    scenario = build_scenario(random, bundles[0])
    pipeline = RecommendationPipeline(bundles[0], scenario.engine.rules)
    pipeline.catalogue.upsert_items(scenario.engine.catalogue.items)
    for case, row, request, pages in zip(
        scenario.cases, scenario.rows, scenario.requests, get_all_pages(scenario), strict=True
    ):
        scores = compute_base_scores(pipeline, row, request)
        tie_order = (
            case.eligible_ids if request.include else [item_id for item_id in scores if item_id in case.eligible_ids]
        )
        base_scores = {item_id: scores[item_id] for item_id in tie_order}
        assert base_scores.keys() == set(case.eligible_ids)
        expected = list_reference.build_pages(scenario.items, case.user, base_scores, case.campaigns, case.k, case.caps)
        assert pages == expected[:34]


@settings(max_examples=50)
@given(random=st.randoms(use_true_random=True))
def test_with_limited_retrieval_pages_are_full_and_hold_each_eligible_item_once(bundles, random):
    scenario = build_scenario(random, bundles[1])
    for case, pages in zip(scenario.cases, get_all_pages(scenario), strict=True):
        item_ids = [item_id for page in pages for item_id, _, _ in page]
        assert all(len(page) == case.k for page in pages[:-1])
        assert len(set(item_ids) & set(case.eligible_ids)) == len(item_ids) == min(len(case.eligible_ids), 34 * case.k)
        base_scores = dict.fromkeys(case.eligible_ids, 0)
        expected = list_reference.build_pages(scenario.items, case.user, base_scores, case.campaigns, case.k, {})
        burials = [entry["filter"] for entry in case.campaigns if entry["action"] == "bury"]
        is_buried = [
            list_reference.matches_filter({"or": burials}, scenario.items[item_id], case.user)
            for item_id, _, promoted in sum(pages, [])
            if not promoted
        ]
        assert is_buried == sorted(is_buried)
        if [entry["action"] for entry in case.campaigns if entry["action"] in ("pin", "boost")] == ["pin"] and pages:
            assert [promoted for _, _, promoted in pages[0]] == [promoted for _, _, promoted in expected[0]]


@pytest.mark.slow
@settings(max_examples=30)
@given(random=st.randoms(use_true_random=True))
def test_similar_items_and_diagnoses_apply_the_same_rules_as_lists(bundles, random):
    scenario = build_scenario(random, bundles[1])
    engine, item_ids = scenario.engine, list(scenario.items)
    for case, row, request, page in zip(
        scenario.cases, scenario.rows, scenario.requests, get_page(scenario, None), strict=True
    ):
        similar_ids = [pick.item_id for pick in engine.find_similar_items(item_ids[0], 500, request, row, NOW_MS)]
        assert sorted(similar_ids) == sorted(set(case.eligible_ids) - {item_ids[0]})
        listed = {item_id: (position, score) for position, (item_id, score, _) in enumerate(page, 1)}
        for item_id in [*random.sample(item_ids, 3), *list(listed)[-1:]]:
            diagnosis = engine.diagnose_item(item_id, request, row, NOW_MS)
            assert diagnosis.status == (
                "listed" if item_id in listed else "ranked" if item_id in case.eligible_ids else "removed"
            )
            assert item_id not in listed or (diagnosis.position, diagnosis.score) == listed[item_id]
