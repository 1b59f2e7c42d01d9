"""A brute-force reference for filters, campaigns and paging, written from the docs. It shares no code with `model`."""

from collections import Counter
from datetime import UTC, datetime
from operator import ge, gt, le, lt

import numpy as np

COMPARISONS = {"gt": gt, "gte": ge, "lt": lt, "lte": le}


def normalize_value(value):
    """A float for a number or a date, and otherwise lower-case text."""
    text = str(value).lower()
    if text.isdigit() and text != "0" and text.startswith("0"):
        return text
    for parse in (float, lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()):
        try:
            return parse(text)
        except ValueError:
            pass
    return text


def list_values(record, path):
    values = [record]
    for name in path.split("."):
        members = [value.get(name) for value in values if isinstance(value, dict)]
        values = [value for member in members for value in (member if isinstance(member, list) else [member])]
    return [normalize_value(value) for value in values if value is not None]


def matches_filter(node, record, user):
    if node is None:
        return True
    if "not" in node:
        return not matches_filter(node["not"], record, user)
    if "field" not in node:
        combine, operands = (all, node["and"]) if "and" in node else (any, node["or"])
        return combine(matches_filter(operand, record, user) for operand in operands)

    def satisfies(value, operator, operand):
        others = list_values(user, operand["user"]) if isinstance(operand, dict) else list_values({"x": operand}, "x")
        if operator in ("eq", "in"):
            return value in others
        return any(type(value) is type(other) is float and COMPARISONS[operator](value, other) for other in others)

    return any(
        all(satisfies(value, operator, operand) for operator, operand in node.items() if operator != "field")
        for value in list_values(record, node["field"])
    )


def select_campaigns(records, user, placement_name, placement, time_ms):
    """`records` must have distinct versions for each id."""
    newest = {record["campaign_id"]: record for record in sorted(records, key=lambda record: record["version"])}
    allowed = placement.get("campaigns", True)
    return [
        record
        for campaign_id, record in sorted(newest.items())
        if not record.get("deleted") and record.get("start", 0) <= time_ms < record.get("end", np.inf)
        if matches_filter(record.get("audience"), user, {})
        if "placements" not in record or placement_name in record["placements"]
        if record["action"] == "block" or allowed is True or (allowed and campaign_id in allowed)
    ]


def find_eligible_ids(items, user, removed_ids, request, placement, campaigns):
    return [
        item_id
        for item_id in dict.fromkeys(request.get("include", items))
        if (item := items.get(item_id)) and item.get("available") is not False
        if item_id not in removed_ids and item_id not in request.get("exclude", ())
        if item.get("price", np.inf) <= request.get("max_price", np.inf)
        if matches_filter(request.get("filter"), item, user) and matches_filter(placement.get("filter"), item, user)
        if not any(entry["action"] == "block" and matches_filter(entry["filter"], item, user) for entry in campaigns)
    ]


def build_pages(items, user, base_scores, campaigns, k, caps):
    """Every page, as (item id, score, promoted) triples. Ties follow the order of `base_scores`."""

    def find_matches(campaign):
        return {item_id for item_id in base_scores if matches_filter(campaign["filter"], items[item_id], user)}

    by_action = {
        action: [entry for entry in campaigns if entry["action"] == action] for action in ("bury", "boost", "pin")
    }
    buried, promoted, scores = set().union(*map(find_matches, by_action["bury"])), set(), dict(base_scores)
    for campaign in by_action["boost"]:
        for item_id in find_matches(campaign) - buried:
            scores[item_id] += np.float32(campaign.get("weight", 1))
            promoted.add(item_id)
    scores = {item_id: int(float(score) * 10_000) for item_id, score in scores.items()}
    remaining = sorted(scores, key=lambda item_id: (item_id in buried, -scores[item_id]))
    ranks, pages = {item_id: rank for rank, item_id in enumerate(remaining)}, []
    counts = Counter()

    def get_priority(item_id):
        item = items[item_id]
        full_cap_count = sum(counts[name, item[name]] >= cap for name, cap in caps.items() if name in item)
        return item_id in buried, full_cap_count, ranks[item_id]

    def take_best(item_ids):
        best_id = min(item_ids, key=get_priority)
        counts.update((name, items[best_id].get(name)) for name in caps)
        remaining.remove(best_id)
        return best_id

    while remaining:
        counts.clear()
        pinned, unpinned = {}, []
        for campaign in () if pages else sorted(by_action["pin"], key=lambda entry: entry.get("position", 1)):
            free_indices = [index for index in range(campaign.get("position", 1) - 1, k) if index not in pinned]
            for index in free_indices[: campaign.get("count", 1)]:
                if item_ids := (find_matches(campaign) - buried).intersection(remaining):
                    pinned[index] = take_best(item_ids)
        promoted.update(pinned.values())
        while remaining and len(pinned) + len(unpinned) < k:
            unpinned.append(take_best(remaining))
        page = sorted(unpinned, key=ranks.get)
        for index, item_id in sorted(pinned.items()):
            page.insert(index, item_id)
        pages.append([(item_id, scores[item_id] / 10_000, item_id in promoted) for item_id in page])
    return pages
