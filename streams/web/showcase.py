"""The users, products and cities that the demo passes to the dashboard, whose controls post events for them."""

import msgspec


class Person(msgspec.Struct):
    user_id: str
    name: str
    note: str = ""


class Product(msgspec.Struct):
    """A `featured` product has a button, which posts views of a few others in its category and then its purchase."""

    item_id: str
    title: str
    category: str | None = None
    featured: bool = False


class City(msgspec.Struct):
    """`name` is also the `place` of the city's items."""

    name: str
    lat: float
    lon: float


class Showcase(msgspec.Struct):
    people: list[Person] = []
    products: list[Product] = []
    cities: list[City] = []
