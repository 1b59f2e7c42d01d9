"""The demo's synthetic users: featured users, whom the dashboard controls, and those who produce background traffic."""

import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from model.records.record_types import Event, Location
from offline.data.data_directory import DataDirectory
from offline.synthetic.cities import CITIES, CITY_BY_NAME
from offline.synthetic.events import EventGenerator, Row
from offline.synthetic.population import Population, SyntheticUser
from offline.synthetic.vocabulary import PRODUCTS_BY_TASTE, TASTES
from streams.web import showcase

BACKGROUND_USER_COUNT = 120
# The other featured users are new to the travel site, so that one purchase visibly changes their list.
FEATURED_RETURNING_USER_COUNT = 2
CONCURRENT_TRIP_COUNT = 25


class DemoUsers:
    def __init__(self, population: Population, rng: np.random.Generator) -> None:
        self._population, self._rng = population, rng
        self._featured_users: list[SyntheticUser] = []
        travellers = [user for user in population.users if user.is_traveller]
        for taste in TASTES:
            used_names = {user.name for user in self._featured_users}
            self._featured_users.append(
                next(user for user in travellers if user.taste == taste and user.name not in used_names)
            )
        other_users = [user for user in travellers if user not in self._featured_users]
        self._background_users = other_users[:BACKGROUND_USER_COUNT]
        self._returning_users = self._featured_users[-FEATURED_RETURNING_USER_COUNT:]

    def read_initial_events(self, data_directory: DataDirectory) -> Iterator[Event]:
        """The events that seed the worker's table. Cold-start users get only their attributes and home location."""
        returning_ids = {user.user_id for user in self._returning_users + self._background_users}
        cold_start_users = {user.user_id: user for user in self._featured_users if user.user_id not in returning_ids}
        for stream in ("users", "behaviour", "location", "travel", "reviews"):
            included_ids = returning_ids | cold_start_users.keys() if stream == "users" else returning_ids
            yield from (
                record
                for chunk in data_directory.read_records(stream)
                for record in chunk
                if record.user_id in included_ids
            )
        for user_id, user in cold_start_users.items():
            home = CITY_BY_NAME[user.home_city]
            yield Location(user_id, int(time.time()), home.lat, home.lon)

    def build_showcase(self) -> showcase.Showcase:
        featured_titles = {
            titles[0] for categories in PRODUCTS_BY_TASTE.values() for titles in list(categories.values())[:1]
        }
        return showcase.Showcase(
            people=[showcase.Person(user.user_id, user.name, self._format_note(user)) for user in self._featured_users],
            products=[
                showcase.Product(product.item_id, product.title, product.category, product.title in featured_titles)
                for product in self._population.products
            ],
            cities=[showcase.City(city.name, city.lat, city.lon) for city in CITIES],
        )

    def generate_background_events(self, generator: EventGenerator) -> Iterator[tuple[str, Row]]:
        """An endless interleaving of CONCURRENT_TRIP_COUNT trips' events, each trip in timestamp order."""
        trips: list[deque[tuple[str, Row]]] = [deque() for _ in range(CONCURRENT_TRIP_COUNT)]
        while True:
            trip_events = trips[self._rng.integers(len(trips))]
            if not trip_events:
                user = self._background_users[self._rng.integers(len(self._background_users))]
                trip_events.extend(sorted(generator.generate_trip_events(user, 0), key=lambda event: event[1]["ts"]))
            yield trip_events.popleft()

    def _format_note(self, user: SyntheticUser) -> str:
        history = f"likes {user.taste} trips" if user in self._returning_users else "new to the travel site"
        return f"Lives in {user.home_city}; {history}"
