"""The demo's placements and campaigns. The campaigns name a placement, so the default feed is the model's alone."""

from typing import Any

from model.records.record_types import Campaign

PINNED_CITY = "Lisbon"
PLACEMENTS: dict[str, dict[str, Any]] = {
    "home": {"k": 8, "max_per_place": 2},
    "email": {"k": 5, "max_per_place": 1, "filter": {"field": "price", "lte": 120}},
}
CAMPAIGNS = [
    Campaign(
        f"{PINNED_CITY.lower()}-week",
        version=1,
        action="pin",
        position=2,
        filter={"field": "place", "eq": PINNED_CITY},
        placements=["home"],
    ),
    Campaign(
        "budget-hotels",
        version=1,
        action="boost",
        weight=2,
        filter={"and": [{"field": "topic", "eq": "hotel"}, {"field": "price", "lt": 100}]},
        audience={"field": "budget", "eq": "low"},
        placements=["email"],
    ),
]
