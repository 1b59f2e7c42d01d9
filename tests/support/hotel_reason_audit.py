"""Checks hotel reasons against raw reviews and items. It shares no code with the model, so that it is independent."""

import re
from collections import Counter, defaultdict
from functools import cache
from statistics import fmean, median, quantiles

PERSONAL_SUFFIX, REVIEW_SUFFIX = ", which fits your past stays", ", which fits your reviews"
REVIEWS_PER_PROFILE = 16
CHECK_BY_TEXT = {
    "Popular with guests here": "is_popular",
    "A well-known hotel": "is_popular",
    "A less discovered hotel here": "is_unpopular",
    "Off the beaten track": "is_unpopular",
    "Drawing more guests lately": "is_trending",
    "Up and coming": "is_trending",
    "A long-standing choice here": "is_established",
    "Long established": "is_established",
    "Rated above other hotels here": "is_highly_rated",
    "Highly rated": "is_highly_rated",
    "An upmarket choice here": "is_higher_priced",
    "Upmarket": "is_higher_priced",
    "Lower priced than others here": "is_lower_priced",
    "Lower priced": "is_lower_priced",
    "Priced apart from most hotels here": "is_priced_apart",
    "Priced apart from the rest": "is_priced_apart",
    "Priced near the middle for this place": "is_mid_priced",
    "Mid-priced": "is_mid_priced",
    "In a popular destination": "is_in_popular_place",
}


@cache
def find_words(text):
    return frozenset(re.findall(r"[^\W\d_]+", (text or "").casefold()))


def parse_reason(reason):
    """The reason with its words replaced by `...`, and those words."""
    if match := re.fullmatch(f"(Known for|Less about) (.+?)({REVIEW_SUFFIX})?", reason):
        return f"{match[1]} ...{match[3] or ''}", re.split(", | and ", match[2])
    return reason, []


class HotelReasonAudit:
    def __init__(self, reviews, hotels, brands=()):
        self.hotel_by_id, self.brands = {hotel.item_id: hotel for hotel in hotels}, set(brands)
        self.hotels_by_place = defaultdict(list)
        self.reviews_by_hotel, self.reviews_by_user, self.reviews_by_place = (defaultdict(list) for _ in range(3))
        for hotel in hotels:
            self.hotels_by_place[hotel.place].append(hotel)
        for review in sorted(reviews, key=lambda review: review.ts):
            self.reviews_by_hotel[review.item_id].append(review)
            self.reviews_by_user[review.user_id].append(review)
            self.reviews_by_place[self.hotel_by_id[review.item_id].place].append(review)
        self.check_hotel, self.compute_word_excess = cache(self.check_hotel), cache(self.compute_word_excess)
        self.count_place_words = cache(self.count_place_words)

    def count_results(self, recommendations):
        """Counts by reason kind and fault, which is None for a true reason. Only GloHoRec's reasons are counted."""
        return Counter(
            (kind, self.find_fault(recommendation.user_id, pick.item_id, pick.reason))
            for recommendation in recommendations
            for pick in recommendation.items
            for kind, words in [parse_reason(pick.reason)]
            if words or kind.removesuffix(PERSONAL_SUFFIX) in CHECK_BY_TEXT
        )

    def find_fault(self, user_id, item_id, reason):
        kind, words = parse_reason(reason)
        user_reviews = self.reviews_by_user[user_id]
        if words:
            is_positive = kind.startswith("Known for")
            if self.brands & set(words) - find_words(self.hotel_by_id[item_id].title):
                return "brand"
            has_word = any(find_words(review.text) & set(words) for review in user_reviews)
            if kind.endswith(REVIEW_SUFFIX) and not (user_reviews and has_word == is_positive):
                return "user"
            sign = 1 if is_positive else -1
            return None if all(sign * self.compute_word_excess(item_id, word) > 0 for word in words) else "hotel"
        check = CHECK_BY_TEXT[reason.removesuffix(PERSONAL_SUFFIX)]
        if not self.check_hotel(check, item_id):
            return "hotel"
        matches = [self.check_hotel(check, review.item_id) for review in user_reviews[-REVIEWS_PER_PROFILE:]]
        return "user" if reason.endswith(PERSONAL_SUFFIX) and 2 * sum(matches) <= len(matches) else None

    def check_hotel(self, check, item_id):
        return bool(getattr(self, check)(self.hotel_by_id[item_id]))

    def count_place_words(self, place):
        return Counter(word for review in self.reviews_by_place[place] for word in find_words(review.text))

    def compute_word_excess(self, item_id, word):
        """The share of the hotel's reviews that have `word`, minus that of its place's reviews."""
        place, reviews = self.hotel_by_id[item_id].place, self.reviews_by_hotel[item_id]
        place_share = self.count_place_words(place)[word] / len(self.reviews_by_place[place])
        return fmean(word in find_words(review.text) for review in reviews) - place_share if reviews else 0

    def get_peer_reviews(self, hotel):
        return [self.reviews_by_hotel[peer.item_id] for peer in self.hotels_by_place[hotel.place]]

    def get_peer_prices(self, hotel):
        return [peer.price for peer in self.hotels_by_place[hotel.place] if peer.price and peer.available is not False]

    def is_popular(self, hotel):
        return len(self.reviews_by_hotel[hotel.item_id]) > median(map(len, self.get_peer_reviews(hotel)))

    def is_unpopular(self, hotel):
        return len(self.reviews_by_hotel[hotel.item_id]) < median(map(len, self.get_peer_reviews(hotel)))

    def is_trending(self, hotel):
        times = [review.ts for review in self.reviews_by_hotel[hotel.item_id]]
        return times and median(times) > median(review.ts for review in self.reviews_by_place[hotel.place])

    def is_established(self, hotel):
        reviews = self.reviews_by_hotel[hotel.item_id]
        return reviews and reviews[0].ts < median(peer[0].ts for peer in self.get_peer_reviews(hotel) if peer)

    def is_highly_rated(self, hotel):
        ratings = [review.rating for review in self.reviews_by_hotel[hotel.item_id]]
        peer_means = [fmean(review.rating for review in peer) for peer in self.get_peer_reviews(hotel) if peer]
        return ratings and fmean(ratings) > median(peer_means)

    def is_higher_priced(self, hotel):
        return hotel.price and hotel.price > median(self.get_peer_prices(hotel))

    def is_lower_priced(self, hotel):
        return hotel.price and hotel.price < median(self.get_peer_prices(hotel))

    def is_mid_priced(self, hotel):
        if not hotel.price:
            return False
        lower, _, upper = quantiles(self.get_peer_prices(hotel), method="inclusive")
        return lower <= hotel.price <= upper

    def is_priced_apart(self, hotel):
        return hotel.price and not self.is_mid_priced(hotel)

    def is_in_popular_place(self, hotel):
        totals = [len(self.reviews_by_place[place]) for place in self.hotels_by_place]
        return len(self.reviews_by_place[hotel.place]) > median(totals)
