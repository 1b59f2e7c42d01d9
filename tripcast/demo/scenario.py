"""The demo's scenario. It scripts the users' events; every recommendation comes from the worker."""

import itertools
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from model.records.record_types import Recommendation
from offline.synthetic.cities import CITY_BY_NAME
from offline.synthetic.events import EventGenerator
from offline.synthetic.population import HOTEL_ASPECT_NAMES, Population, SyntheticUser
from offline.synthetic.vocabulary import TASTES
from tripcast.demo.campaigns import PINNED_CITY
from tripcast.demo.client import DemoClient

PRINTED_ITEM_COUNT = 4
USER_NAMES = ("Mia", "Omar", "Priya", "Tom", "Zoe", "Luis", "Aiko")
MOVES = (("Berlin", "Tokyo"), ("New York", "Shanghai"), ("Beijing", "Chicago"), ("San Francisco", "London"))
FIRST_TASTES = ("ski", "beach")
REVIEW_CITY, REQUEST_CITIES = "Paris", ("Kyoto", "Lisbon", "Vancouver", "Sydney")


class Scenario:
    def __init__(
        self, population: Population, generator: EventGenerator, client: DemoClient, console: Console, pause_s: float
    ) -> None:
        self._population, self._generator, self._client = population, generator, client
        self._console, self._pause_s = console, pause_s
        self._items_by_id = {item.item_id: item for item in population.trips + population.hotels}
        self._user_numbers = itertools.count(1)

    def run_rounds(self) -> None:
        """Repeat the scenario with new users until the client raises DeadlineReachedError."""
        tastes = itertools.cycle([*FIRST_TASTES, *(taste for taste in TASTES if taste not in FIRST_TASTES)])
        hotel_aspects = itertools.cycle(HOTEL_ASPECT_NAMES)
        for (home_city, new_city), city in zip(itertools.cycle(MOVES), itertools.cycle(REQUEST_CITIES)):
            self._run_shopper_scenario(self._create_user(home_city, taste=next(tastes)), new_city, next(tastes))
            reviewers = [self._create_user(home_city, hotel_aspect=next(hotel_aspects)) for _ in range(2)]
            self._run_reviewer_scenario(reviewers, city)

    def _run_shopper_scenario(self, user: SyntheticUser, new_city: str, second_taste: str) -> None:
        generator, send_events, name = self._generator, self._client.send_events, user.name
        self._console.rule("A shopper whom the travel site has never seen")
        self._print_recommendation(
            f"{name} is unknown, and still gets a list:", self._client.send_request(user.user_id)
        )
        self._print_recommendation(
            f"{name}'s phone is in {user.home_city}:",
            send_events([generator.build_location_event(user, CITY_BY_NAME[user.home_city], 0)]),
        )
        self._buy_products(user, user.taste, 5)
        recommendation = send_events([generator.build_location_event(user, CITY_BY_NAME[new_city], 0)])
        self._print_recommendation(f"{name} moves to {new_city}:", recommendation)
        top_item = self._items_by_id[recommendation.items[0].item_id]
        self._print_recommendation(
            f"{name} books {top_item.title}, and it leaves the list:",
            send_events([generator.build_travel_event(user, top_item, "book", 0)]),
        )
        self._print_recommendation(
            f"{name} opens the placement home, where a campaign pins the best match in {PINNED_CITY}:",
            self._client.send_request(user.user_id, placement="home"),
        )
        neighbour = self._create_user(user.home_city)
        send_events([generator.build_location_event(neighbour, CITY_BY_NAME[user.home_city], 0)])
        self._buy_products(neighbour, second_taste, 5)

    def _buy_products(self, user: SyntheticUser, taste: str, product_count: int) -> None:
        base_products = [product for product in self._population.get_products(taste) if "," not in product.title]
        products = base_products[:product_count]
        events = [self._generator.build_shopping_event(user, product, "buy", 0) for product in products]
        titles = ", ".join(product.title.lower() for product in products)
        self._print_recommendation(
            f"{user.name}, in {user.home_city}, shops for {titles}:", self._client.send_events(events)
        )

    def _run_reviewer_scenario(self, users: list[SyntheticUser], city: str) -> None:
        self._console.rule(f"Two guests review hotels in {REVIEW_CITY}, then ask about {city}")
        for user in users:
            hotel = next(
                item
                for item in self._population.hotels
                if item.place == REVIEW_CITY and item.best_aspect == user.hotel_aspect
            )
            stream, review = self._generator.build_review_event(user, hotel, "solo", 0)
            self._client.send_events([(stream, review)])
            self._console.print(Text.assemble((f"{user.name} on {hotel.title}: ", "bold"), f'"{review["text"]}"'))
            recommendation = self._client.send_request(user.user_id, place=city, topic="hotel", k=PRINTED_ITEM_COUNT)
            self._print_recommendation(f"{user.name} asks for a hotel in {city}:", recommendation)

    def _create_user(self, home_city: str, taste: str = "", hotel_aspect: str = "") -> SyntheticUser:
        number = next(self._user_numbers)
        name = USER_NAMES[(number - 1) % len(USER_NAMES)]
        return SyntheticUser(
            f"{name.lower()}-{number}", name, home_city, taste, hotel_aspect, is_traveller=True, age="", budget=""
        )

    def _print_recommendation(self, heading: str, recommendation: Recommendation) -> None:
        self._console.print(Text.assemble((heading, "bold"), (f"  (user {recommendation.user_id})", "dim")))
        for line in self._format_items(recommendation):
            self._console.print(line)
        self._console.print()
        self._client.poll_for(self._pause_s)

    def _format_items(self, recommendation: Recommendation) -> Iterator[Text]:
        for rank, pick in enumerate(recommendation.items[:PRINTED_ITEM_COUNT], 1):
            item = self._items_by_id[pick.item_id]
            label = ("[promoted] " if pick.promoted else "", "magenta")
            yield Text.assemble(
                f"  {rank}. ", (f"{item.title:<42} ", "cyan"), f"{item.place:<14}", label, (pick.reason, "dim")
            )
