"""Generates half a year of events for a synthetic population, and writes them as a data directory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offline.synthetic import vocabulary
from offline.synthetic.cities import CITIES, CITY_BY_NAME, HOME_CITIES, City
from offline.synthetic.population import Population, Product, SyntheticUser, TravelItem, generate_population

HOUR_S, DAY_S = 3_600, 86_400
SPAN_S = 180 * DAY_S
RELOCATION_SHARE = 0.5
DEFAULT_END_S = 1_750_000_000
ITEM_FIELDS = ("item_id", "title", "topic", "place", "lat", "lon", "price")

Row = dict[str, Any]


def generate_dataset(directory: Path, user_count: int = 1_500, seed: int = 0, end_s: int = DEFAULT_END_S) -> Population:
    """Write a data directory whose events precede `end_s` (Unix seconds), and return its ground truth."""
    rng = np.random.default_rng(seed)
    population = generate_population(user_count, rng)
    generator = EventGenerator(population, rng)
    tables: dict[str, list[Row]] = defaultdict(list)
    for user in population.users:
        for stream, row in generator.generate_history(user, end_s):
            tables[stream].append(row)
    tables["users"] = [{"user_id": user.user_id, "age": user.age, "budget": user.budget} for user in population.users]
    tables["items"] = [
        {name: getattr(item, name) for name in ITEM_FIELDS} for item in population.trips + population.hotels
    ]

    directory.mkdir(parents=True, exist_ok=True)
    for stream, rows in tables.items():
        table = pl.DataFrame(rows)
        table = table.sort("ts", maintain_order=True) if "ts" in table.columns else table
        table.write_parquet(directory / f"{stream}.parquet")
    return population


class EventGenerator:
    """Generates users' events as (stream, row) pairs. Times are Unix seconds."""

    def __init__(self, population: Population, rng: np.random.Generator) -> None:
        self._rng = rng
        self._products_by_taste = {taste: population.get_products(taste) for taste in (*vocabulary.TASTES, None)}
        self._items_by_place_and_topic: dict[tuple[str, str], list[TravelItem]] = defaultdict(list)
        for item in population.trips + population.hotels:
            self._items_by_place_and_topic[item.place, item.topic].append(item)

    def generate_history(self, user: SyntheticUser, end_s: int) -> list[tuple[str, Row]]:
        rng = self._rng
        # Some users relocate, so that a recent location is more informative than an old one.
        relocation_ts = int(rng.integers(end_s - SPAN_S, end_s)) if rng.random() < RELOCATION_SHARE else 0
        user_before_relocation = replace(user, home_city=self._draw_uniform(HOME_CITIES))

        def get_user_at(ts: int) -> SyntheticUser:
            return user_before_relocation if ts < relocation_ts else user

        location_times = rng.integers(end_s - SPAN_S, end_s, rng.integers(2, 7)).tolist()
        location_times.append(max(relocation_ts, end_s - SPAN_S))
        events = [self.build_location_event(user, CITY_BY_NAME[get_user_at(ts).home_city], ts) for ts in location_times]
        events += [
            self.draw_shopping_event(user, None, int(ts))
            for ts in rng.integers(end_s - SPAN_S, end_s, rng.integers(4, 14))
        ]
        if user.is_traveller:
            for ts in rng.integers(end_s - SPAN_S + 10 * DAY_S, end_s + 10 * DAY_S, 1 + rng.poisson(1.6)).tolist():
                events += self.generate_trip_events(get_user_at(ts), ts)
        # A trip truncated at `end_s` leaves a user who has shopped for it and not yet booked: the cold-start case.
        return [(stream, row) for stream, row in events if row["ts"] < end_s]

    def generate_trip_events(self, user: SyntheticUser, ts: int) -> list[tuple[str, Row]]:
        """Shop for related products and click trips at `ts`; then, usually, book, travel and review the hotel."""
        rng = self._rng
        taste = user.taste if rng.random() < 0.9 else self._draw_uniform(vocabulary.TASTES)
        city = self.draw_destination(user, taste)
        lead_times_s = rng.integers(HOUR_S, 10 * DAY_S, rng.integers(3, 8))
        events = [self.draw_shopping_event(user, taste, ts - int(lead_time_s)) for lead_time_s in lead_times_s]
        events.append(self.build_location_event(user, CITY_BY_NAME[user.home_city], ts - HOUR_S))
        trips = [
            self._draw_item(user, self._items_by_place_and_topic[city.name, taste]) for _ in range(rng.integers(1, 4))
        ]
        events += [self.build_travel_event(user, trip, "click", ts + 90 * index) for index, trip in enumerate(trips)]
        if rng.random() < 0.8:
            trip_type = self._draw_uniform(tuple(vocabulary.ASPECT_BY_TRIP_TYPE))
            aspect_weights = {vocabulary.ASPECT_BY_TRIP_TYPE[trip_type]: 0.8, user.hotel_aspect: 2.5}
            hotel = self._draw_item(user, self._items_by_place_and_topic[city.name, "hotel"], aspect_weights)
            events += [
                self.build_travel_event(user, trips[-1], "book", ts + HOUR_S),
                self.build_travel_event(user, hotel, "book", ts + HOUR_S + 300),
                self.build_location_event(user, city, ts + 3 * DAY_S),
                self.build_location_event(user, CITY_BY_NAME[user.home_city], ts + 6 * DAY_S),
                self.build_review_event(user, hotel, trip_type, ts + 7 * DAY_S),
            ]
        return events

    def draw_destination(self, user: SyntheticUser, taste: str) -> City:
        """A city with trips for `taste`. Cities nearer to the user's home city are more likely."""
        home_city = CITY_BY_NAME[user.home_city]
        cities = [city for city in CITIES if taste in city.sights and city != home_city]
        distances_degrees = [
            np.hypot(city.lat - home_city.lat, (city.lon - home_city.lon + 180) % 360 - 180) for city in cities
        ]
        return self._draw_by_logits(cities, [-min(distance, 70) / 20 for distance in distances_degrees])

    def draw_shopping_event(self, user: SyntheticUser, taste: str | None, ts: int) -> tuple[str, Row]:
        return self.build_shopping_event(
            user,
            self._draw_uniform(self._products_by_taste[taste]),
            self._draw_uniform(("view",) * 5 + ("fav", "cart", "buy")),
            ts,
        )

    def build_shopping_event(self, user: SyntheticUser, product: Product, action: str, ts: int) -> tuple[str, Row]:
        row = {"user_id": user.user_id, "item_id": product.item_id, "ts": ts}
        return "behaviour", row | {"action": action, "category": product.category}

    def build_location_event(self, user: SyntheticUser, city: City, ts: int) -> tuple[str, Row]:
        lat, lon = (round(centre + self._rng.normal(0, 0.02), 5) for centre in (city.lat, city.lon))
        return "location", {"user_id": user.user_id, "ts": ts, "lat": lat, "lon": lon}

    def build_travel_event(self, user: SyntheticUser, item: TravelItem, action: str, ts: int) -> tuple[str, Row]:
        return "travel", {"user_id": user.user_id, "item_id": item.item_id, "ts": ts, "action": action}

    def build_review_event(self, user: SyntheticUser, hotel: TravelItem, trip_type: str, ts: int) -> tuple[str, Row]:
        """The text is mostly about the user's hotel aspect, positive or negative, and partly about the hotel's best."""
        rng, aspect = self._rng, vocabulary.HOTEL_ASPECTS[user.hotel_aspect]
        is_satisfied = hotel.best_aspect == user.hotel_aspect
        sentences = [*rng.permutation(aspect.praise if is_satisfied else aspect.complaints)]
        if hotel.best_aspect and not is_satisfied:
            sentences.append(self._draw_uniform(vocabulary.HOTEL_ASPECTS[hotel.best_aspect].praise))
        text = " ".join([self._draw_uniform(vocabulary.NEUTRAL_SENTENCES), *sentences])
        rating = float(np.clip(round(3.1 + 1.4 * is_satisfied + hotel.base_utility + rng.normal(0, 0.5)), 1, 5))
        row = {"user_id": user.user_id, "item_id": hotel.item_id, "ts": ts}
        return "reviews", row | {"rating": rating, "text": text, "trip_type": trip_type}

    def _draw_item(
        self, user: SyntheticUser, items: list[TravelItem], aspect_weights: dict[str, float] | None = None
    ) -> TravelItem:
        price_coefficient = 0.5 if user.budget == "high" else -0.7
        utilities = [
            item.base_utility
            + price_coefficient * np.log(item.price)
            + (aspect_weights or {}).get(item.best_aspect or "", 0)
            for item in items
        ]
        return self._draw_by_logits(items, utilities)

    def _draw_by_logits[Option](self, options: Sequence[Option], logits: Sequence[float]) -> Option:
        return options[int(np.argmax(self._rng.gumbel(size=len(options)) + logits))]

    def _draw_uniform[Option](self, options: Sequence[Option]) -> Option:
        return options[int(self._rng.integers(len(options)))]
