"""Real cities, and their sights for each taste."""

from typing import NamedTuple


class City(NamedTuple):
    name: str
    lat: float
    lon: float
    sights: dict[str, str]
    """For each taste that the city has trips for, the sight that those trips are named after."""


CITIES = (
    City("London", 51.5074, -0.1278, {"culture": "the British Museum", "nightlife": "Soho", "family": "London Zoo"}),
    City("Paris", 48.8566, 2.3522, {"culture": "the Louvre", "food": "the Marais", "family": "La Villette"}),
    City("Berlin", 52.5200, 13.4050, {"nightlife": "Kreuzberg", "culture": "Museum Island"}),
    City("Madrid", 40.4168, -3.7038, {"food": "La Latina", "culture": "the Prado", "nightlife": "Malasaña"}),
    City("Rome", 41.9028, 12.4964, {"culture": "the Colosseum", "food": "Trastevere"}),
    City("Lisbon", 38.7223, -9.1393, {"food": "Alfama", "beach": "Cascais", "nightlife": "Bairro Alto"}),
    City("Barcelona", 41.3874, 2.1686, {"beach": "Barceloneta", "food": "La Boqueria", "family": "Tibidabo"}),
    City("Athens", 37.9838, 23.7275, {"culture": "the Acropolis", "beach": "Vouliagmeni"}),
    City("Budapest", 47.4979, 19.0402, {"wellness": "the Széchenyi Baths", "nightlife": "Erzsébetváros"}),
    City("Chamonix", 45.9237, 6.8694, {"ski": "the Vallée Blanche", "hiking": "Lac Blanc"}),
    City("Innsbruck", 47.2692, 11.4041, {"ski": "the Nordkette", "hiking": "the Karwendel", "wellness": "Seefeld"}),
    City("Reykjavik", 64.1466, -21.9426, {"wellness": "the Blue Lagoon", "hiking": "Mount Esja"}),
    City("New York", 40.7128, -74.0060, {"culture": "the Met", "nightlife": "Greenwich Village", "food": "Queens"}),
    City("Chicago", 41.8781, -87.6298, {"culture": "the Art Institute", "family": "Navy Pier"}),
    City("San Francisco", 37.7749, -122.4194, {"food": "the Mission", "hiking": "Muir Woods", "wellness": "Calistoga"}),
    City("Vancouver", 49.2827, -123.1207, {"ski": "Whistler", "hiking": "Garibaldi Lake", "family": "Stanley Park"}),
    City("Denver", 39.7392, -104.9903, {"ski": "Winter Park", "hiking": "the Rockies", "wellness": "Idaho Springs"}),
    City("Miami", 25.7617, -80.1918, {"beach": "South Beach", "nightlife": "Wynwood", "family": "the Everglades"}),
    City("Cancún", 21.1619, -86.8515, {"beach": "Isla Mujeres", "culture": "Chichén Itzá"}),
    City("New Orleans", 29.9511, -90.0715, {"nightlife": "Frenchmen Street", "food": "the French Quarter"}),
    City("Shanghai", 31.2304, 121.4737, {"nightlife": "the Bund", "food": "Yu Garden", "family": "Century Park"}),
    City("Beijing", 39.9042, 116.4074, {"culture": "the Forbidden City", "hiking": "the Great Wall", "ski": "Nanshan"}),
    City("Chengdu", 30.5728, 104.0668, {"food": "Jinli Street", "family": "the Panda Base", "hiking": "Qingcheng"}),
    City("Sanya", 18.2528, 109.5119, {"beach": "Yalong Bay", "wellness": "Nantian Hot Springs"}),
    City("Tokyo", 35.6762, 139.6503, {"food": "Tsukiji", "nightlife": "Shinjuku", "family": "Ueno Zoo"}),
    City("Kyoto", 35.0116, 135.7681, {"culture": "Fushimi Inari", "wellness": "Kurama Onsen"}),
    City("Sapporo", 43.0618, 141.3545, {"ski": "Niseko", "wellness": "Jozankei Onsen"}),
    City("Singapore", 1.3521, 103.8198, {"family": "Sentosa", "food": "Maxwell Hawker Centre"}),
    City("Phuket", 7.8804, 98.3923, {"beach": "the Phi Phi Islands", "wellness": "Kamala", "nightlife": "Patong"}),
    City("Sydney", -33.8688, 151.2093, {"beach": "Bondi", "hiking": "the Blue Mountains", "family": "Taronga Zoo"}),
)
CITY_BY_NAME = {city.name: city for city in CITIES}
HOME_CITIES = (
    *("London", "Paris", "Berlin", "Madrid"),
    *("New York", "Chicago", "San Francisco"),
    *("Shanghai", "Beijing", "Tokyo"),
)
