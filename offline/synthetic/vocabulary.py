"""The text of the synthetic data: tastes, products, trips, hotels, reviews and names."""

from typing import NamedTuple

# For each taste, the title templates of its trips and their base prices.
TRIPS = {
    "beach": {"Snorkelling at {}": 60, "Sunset sail off {}": 90, "Surf lessons at {}": 75, "A beach week at {}": 640},
    "ski": {"Ski pass for {}": 70, "Off-piste day at {}": 210, "Ski school at {}": 150, "A chalet week at {}": 980},
    "food": {"Street food of {}": 35, "Cookery class in {}": 85, "Market morning in {}": 45, "Chef's table in {}": 240},
    "culture": {
        "Guided tour of {}": 40,
        "Early entry to {}": 65,
        "Sketching at {}": 50,
        "A historian's day at {}": 190,
    },
    "hiking": {"Day hike: {}": 45, "Sunrise walk: {}": 55, "Trail run: {}": 35, "Three-day trek: {}": 420},
    "family": {"Family pass to {}": 95, "Treasure hunt at {}": 30, "Kids' day at {}": 55, "Family weekend at {}": 380},
    "wellness": {"Spa day at {}": 110, "Evening soak at {}": 50, "Massage at {}": 85, "Yoga retreat at {}": 560},
    "nightlife": {"Bar crawl in {}": 30, "Live jazz in {}": 45, "Club night in {}": 60, "Party weekend in {}": 310},
}
TASTES = tuple(TRIPS)

# For each taste, the shop categories that predict it, and their products.
PRODUCTS_BY_TASTE = {
    "beach": {"swimwear": ("Swimsuit", "Board shorts", "Beach towel"), "water sports": ("Snorkel set", "Wetsuit")},
    "ski": {"ski gear": ("Ski goggles", "Ski helmet", "Ski wax"), "winter wear": ("Thermal top", "Snow gloves")},
    "food": {"cookbooks": ("Ramen cookbook", "Tapas cookbook"), "fine food": ("Truffle oil", "Saffron", "Wine guide")},
    "culture": {"art books": ("Art history book", "Museum atlas"), "cameras": ("Camera lens", "Tripod", "Sketchbook")},
    "hiking": {"hiking gear": ("Hiking boots", "Trekking poles", "Daypack"), "camping": ("Tent", "Head torch")},
    "family": {"toys": ("Travel games", "Picture book", "Kite"), "baby travel": ("Folding pushchair", "Travel cot")},
    "wellness": {"yoga": ("Yoga mat", "Meditation cushion"), "skin care": ("Bath salts", "Face mask", "Bathrobe")},
    "nightlife": {"party wear": ("Party shoes", "Sequin jacket"), "music": ("Vinyl record", "Earplugs", "Headphones")},
}
# All users buy these, whether they travel or not.
GENERIC_PRODUCTS = {
    "groceries": ("Rice", "Coffee", "Pasta"),
    "cleaning": ("Washing powder", "Sponges", "Bin bags"),
    "office": ("Printer paper", "Stapler", "Ballpoint pens"),
    "hardware": ("Light bulbs", "Screwdriver", "Batteries"),
    "pet supplies": ("Cat litter", "Dog food"),
    "phone accessories": ("Phone case", "Charging cable"),
}
PRODUCT_VARIANTS = ("{}", "{}, budget", "{}, premium")


class HotelAspect(NamedTuple):
    """An aspect of a hotel: the titles of hotels that are strong in it, and review sentences about it."""

    title_templates: tuple[str, ...]
    praise: tuple[str, ...]
    complaints: tuple[str, ...]


HOTEL_ASPECTS = {
    "quiet": HotelAspect(
        ("{} Garden Retreat", "The Cloister {}"),
        (
            "The room was quiet and peaceful, and I had a deep sleep.",
            "Soundproof windows kept the night silent.",
            "A calm, quiet courtyard and a soft bed made sleep easy.",
        ),
        ("It was not quiet at night, and I got no sleep.", "The windows were not soundproof."),
    ),
    "pool": HotelAspect(
        ("{} Family Resort", "The Lido {}"),
        (
            "The kids loved the pool and the water slide.",
            "Our children spent all day swimming in the pool.",
            "A playground and a swimming pool kept the kids happy.",
        ),
        ("There was no swimming pool for the kids.", "The children had no playground."),
    ),
    "breakfast": HotelAspect(
        ("The Baker's Inn {}", "{} Kitchen & Rooms"),
        (
            "Breakfast was delicious, with fresh pastries and coffee.",
            "The restaurant's chef cooks a delicious dinner.",
            "A generous breakfast buffet with eggs, fruit and coffee.",
        ),
        ("The pastries at breakfast were not fresh.", "There was no restaurant for dinner."),
    ),
    "location": HotelAspect(
        ("{} Central", "Old Town Hotel {}"),
        (
            "A central location, a short walk from the sights.",
            "The metro station and the shops are within walking distance.",
            "You can walk to the museums and sights from this central location.",
        ),
        ("The location is not central.", "You cannot walk to the metro or the sights."),
    ),
    "spa": HotelAspect(
        ("{} Spa Hotel", "The Bathhouse {}"),
        (
            "The spa has a wonderful sauna and steam bath.",
            "A relaxing massage at the spa was the highlight.",
            "I loved the sauna, the massage and the relaxing treatments.",
        ),
        ("The spa has no sauna.", "The massage was not relaxing."),
    ),
    "wifi": HotelAspect(
        ("{} Business Suites", "The Exchange {}"),
        (
            "Fast wifi and a big desk made work easy.",
            "Reliable internet and a meeting lounge, ideal for business.",
            "I could work on my laptop at a proper desk, with fast wifi.",
        ),
        ("There was no desk to work at.", "The wifi was neither fast nor reliable."),
    ),
}
NEUTRAL_SENTENCES = (
    "We stayed three nights.",
    "Check-in was quick.",
    "It was my first visit.",
    "The staff were polite.",
)
# The hotel aspect that each trip type adds to the user's own preference.
ASPECT_BY_TRIP_TYPE = {"business": "wifi", "family": "pool", "couple": "spa", "solo": "location"}

FIRST_NAMES = (
    *("Ana", "Ben", "Chloé", "Dev", "Emi", "Farid", "Greta", "Hao", "Ines", "Jonas"),
    *("Kofi", "Lena", "Mei", "Noah", "Olga", "Pablo", "Rosa", "Sam", "Tariq", "Yuki"),
)
AGES = ("18-24", "25-34", "35-49", "50+")
