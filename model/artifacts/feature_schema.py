"""The ordered, named schema of the scorer's input columns. docs/ranking.md describes each.

To add a feature, define it here and fill its column where its group is computed. Widths, default weights, reasons and
the bundle's record of names all derive from this module, and an older bundle loads with a weight of 0 for it.
"""

from typing import NamedTuple

from model.profiles.entry_format import DAY_MS


class Feature(NamedTuple):
    name: str  # stored in bundles, so it never changes
    default_weight: float = 0.0  # the scorer's weight without training data, and its initial value in training
    reason: str | None = None  # the reason text for an item whose score this feature raises most


FEATURES: list[Feature] = []
CONTEXT_NAMES: list[str] = []


def _define_feature(name: str, default_weight: float = 0.0, reason: str | None = None) -> int:
    FEATURES.append(Feature(name, default_weight, reason))
    return len(FEATURES) - 1


def _define_context(name: str) -> int:
    CONTEXT_NAMES.append(name)
    return len(CONTEXT_NAMES) - 1


# User-item features. The explainable ones come first, ending with LHRM_SCORE, whose reason text is generated.
ITEM_RECENCY = _define_feature("item_recency", 1.5, "You showed interest in this before")
PLACE_RECENCY = _define_feature("place_recency", 1.5, "In a place that you showed interest in")
TRAVEL_LIFT = _define_feature("travel_lift", 0.2, "Chosen by people who liked the same trips")
SHOPPING_LIFT = _define_feature("shopping_lift", 0.08, "Chosen by people who shop like you")
HOME_REGION_LIFT = _define_feature("home_region_lift", 0.15, "Popular with travellers from your region")
CURRENT_REGION_LIFT = _define_feature("current_region_lift", 0.15, "Popular with travellers from where you are")
CLUSTER_LIFT = _define_feature("cluster_lift", 0.05, "Popular with people like you")
LHRM_SCORE = _define_feature("lhrm_score", 0.5)
EXPLAINABLE_FEATURE_COUNT = len(FEATURES)
ITEM_SEEN = _define_feature("item_seen")
ITEM_IN_SESSION = _define_feature("item_in_session")
PLACE_SEEN = _define_feature("place_seen")
PLACE_IN_SESSION = _define_feature("place_in_session", 1.5)
TOPIC_SHARE = _define_feature("topic_share")
TRIP_PROXIMITY = _define_feature("trip_proximity")
PRICE_SIMILARITY = _define_feature("price_similarity")
CURRENT_CELL_PROXIMITY = _define_feature("current_cell_proximity")
HOME_PROXIMITY_100_KM = _define_feature("home_proximity_100_km")
HOME_PROXIMITY_400_KM = _define_feature("home_proximity_400_km")
HOME_PROXIMITY_1600_KM = _define_feature("home_proximity_1600_km")
IS_HOTEL = _define_feature("is_hotel")
GLOHOREC_SCORE = _define_feature("glohorec_score", 1.0)
SEASONAL_PERIODS_MS = (DAY_MS, DAY_MS // 2, 7 * DAY_MS)  # of the next three columns, in order
DAILY_SEASONALITY = _define_feature("daily_seasonality")
HALF_DAILY_SEASONALITY = _define_feature("half_daily_seasonality")
WEEKLY_SEASONALITY = _define_feature("weekly_seasonality")
SHOPPING_GRAPH_SCORE = _define_feature("shopping_graph_score", 0.8)
TRAVEL_GRAPH_SCORE = _define_feature("travel_graph_score", 0.5)
REGION_PLACE_LIFT = _define_feature("region_place_lift", 0.7)
REGION_ITEM_LIFT = _define_feature("region_item_lift", 0.5)
ATTRIBUTE_PLACE_LIFT = _define_feature("attribute_place_lift", 0.2)
ATTRIBUTE_ITEM_LIFT = _define_feature("attribute_item_lift", 0.2)
IS_SUBSTITUTE = _define_feature("is_substitute")
NEXT_TOPIC_LIFT = _define_feature("next_topic_lift", 0.5)
SPECTRAL_SCORE = _define_feature("spectral_score", 1.4)

# Item features. A bundle stores their values.
FIRST_ITEM_FEATURE = len(FEATURES)
POPULARITY = _define_feature("popularity", 0.7)
TREND = _define_feature("trend", 0.3)
JOURNEY_START_POPULARITY = _define_feature("journey_start_popularity")
REPEAT_RATE = _define_feature("repeat_rate")
PLACE_POPULARITY = _define_feature("place_popularity")
SHARE_OF_PLACE = _define_feature("share_of_place")
TRAVEL_DISTANCE = _define_feature("travel_distance")
LHRM_ITEM_BIAS = _define_feature("lhrm_item_bias")
SHORT_TREND = _define_feature("short_trend")
LONG_TREND = _define_feature("long_trend")
PLACE_TREND = _define_feature("place_trend")
SHOPPER_LIFT = _define_feature("shopper_lift", 0.3)
FEATURE_COUNT = len(FEATURES)

# Context features, which depend only on the user. They are inputs to the scorer's hidden layer.
TRAVEL_EVENT_COUNT = _define_context("travel_event_count")
DAYS_SINCE_TRAVEL = _define_context("days_since_travel")
TRAVEL_POPULARITY_BIAS = _define_context("travel_popularity_bias")
SHOPPING_POPULARITY_BIAS = _define_context("shopping_popularity_bias")
ACTIVITY_RECENCY = _define_context("activity_recency")
HAS_CELL = _define_context("has_cell")
CONTEXT_FEATURE_COUNT = len(CONTEXT_NAMES)


def get_feature_names() -> dict[str, list[str]]:
    """The feature names by group, in column order, as a manifest records them."""
    names = [feature.name for feature in FEATURES]
    return {"pair": names[:FIRST_ITEM_FEATURE], "item": names[FIRST_ITEM_FEATURE:], "context": list(CONTEXT_NAMES)}
