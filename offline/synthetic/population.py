"""Synthetic users, products and travel items: the ground truth from which the events are drawn."""

from dataclasses import dataclass

import numpy as np

from offline.synthetic import vocabulary
from offline.synthetic.cities import CITIES, HOME_CITIES, City

NON_TRAVELLER_SHARE = 0.2
HOTEL_ASPECT_NAMES = tuple(vocabulary.HOTEL_ASPECTS)


@dataclass(frozen=True)
class SyntheticUser:
    user_id: str
    name: str
    home_city: str
    taste: str
    """The topic of the trips that they prefer."""
    hotel_aspect: str
    """The key in HOTEL_ASPECTS of the aspect that they value in a hotel."""
    is_traveller: bool
    """Users who do not travel buy only generic products."""
    age: str
    budget: str


@dataclass(frozen=True)
class Product:
    item_id: str
    title: str
    category: str
    taste: str | None
    """None for generic products, which are unrelated to travel."""


@dataclass(frozen=True)
class TravelItem:
    """A trip, whose topic is a taste, or a hotel."""

    item_id: str
    title: str
    topic: str
    place: str
    lat: float
    lon: float
    price: float
    base_utility: float
    best_aspect: str | None = None
    """For a hotel, the key in HOTEL_ASPECTS of its strongest aspect."""


@dataclass(frozen=True)
class Population:
    users: list[SyntheticUser]
    products: list[Product]
    trips: list[TravelItem]
    hotels: list[TravelItem]

    @property
    def travel_categories(self) -> set[str]:
        return {product.category for product in self.products if product.taste}

    def get_products(self, taste: str | None) -> list[Product]:
        return [product for product in self.products if product.taste == taste]


def generate_population(user_count: int, rng: np.random.Generator) -> Population:
    trips = [trip for city in CITIES for trip in _generate_trips(city, rng)]
    hotels = [hotel for city in CITIES for hotel in _generate_hotels(city, rng)]
    return Population([_generate_user(index, rng) for index in range(user_count)], _generate_products(), trips, hotels)


def _generate_user(index: int, rng: np.random.Generator) -> SyntheticUser:
    taste = vocabulary.TASTES[index % len(vocabulary.TASTES)]
    # Age is correlated with taste, so that attributes alone are predictive.
    typical_age_index = {"nightlife": 0, "family": 2, "culture": 3}.get(taste) if rng.random() < 0.7 else None
    return SyntheticUser(
        user_id=f"u{index}",
        name=vocabulary.FIRST_NAMES[index % len(vocabulary.FIRST_NAMES)],
        home_city=HOME_CITIES[rng.integers(len(HOME_CITIES))],
        taste=taste,
        hotel_aspect=HOTEL_ASPECT_NAMES[rng.integers(len(HOTEL_ASPECT_NAMES))],
        is_traveller=bool(rng.random() >= NON_TRAVELLER_SHARE),
        age=vocabulary.AGES[rng.integers(len(vocabulary.AGES)) if typical_age_index is None else typical_age_index],
        budget="high" if rng.random() < 0.3 else "low",
    )


def _generate_products() -> list[Product]:
    taste_categories = [
        (taste, *category_entry)
        for taste, categories in vocabulary.PRODUCTS_BY_TASTE.items()
        for category_entry in categories.items()
    ]
    product_fields = [
        (variant.format(name), category, taste)
        for taste, category, names in [
            *taste_categories,
            *((None, *category_entry) for category_entry in vocabulary.GENERIC_PRODUCTS.items()),
        ]
        for name in names
        for variant in vocabulary.PRODUCT_VARIANTS
    ]
    return [Product(f"p{index}", *fields) for index, fields in enumerate(product_fields)]


def _generate_trips(city: City, rng: np.random.Generator) -> list[TravelItem]:
    return [
        _generate_travel_item(f"{taste}-{number}", title_template.format(sight), taste, price, city, rng)
        for taste, sight in city.sights.items()
        for number, (title_template, price) in enumerate(vocabulary.TRIPS[taste].items(), 1)
    ]


def _generate_hotels(city: City, rng: np.random.Generator) -> list[TravelItem]:
    return [
        _generate_travel_item(
            f"{aspect_name}-hotel-{number}", title_template.format(city.name), "hotel", price, city, rng, aspect_name
        )
        for aspect_name, aspect in vocabulary.HOTEL_ASPECTS.items()
        for number, (title_template, price) in enumerate(zip(aspect.title_templates, (95, 210), strict=True), 1)
    ]


def _generate_travel_item(
    id_suffix: str,
    title: str,
    topic: str,
    price: float,
    city: City,
    rng: np.random.Generator,
    best_aspect: str | None = None,
) -> TravelItem:
    lat, lon = (round(float(centre + rng.normal(0, 0.02)), 4) for centre in (city.lat, city.lon))
    item_id = f"{city.name.lower().replace(' ', '-')}-{id_suffix}"
    price = float(round(price * rng.uniform(0.8, 1.25)))
    return TravelItem(item_id, title, topic, city.name, lat, lon, price, float(rng.normal(0, 0.4)), best_aspect)
