"""Generates data directories of any size for benchmarks, at millions of rows per second, one part file at a time.

Planted structure: user `u<n>`, product `p<n>` and item `t<n>` all have taste `n % TASTE_COUNT`; users mostly shop and
travel within their taste, popularity is skewed, and `c<taste>` are the travel-related categories.
"""

from pathlib import Path

import numpy as np
import polars as pl

from offline.synthetic import vocabulary
from offline.synthetic.events import DEFAULT_END_S, SPAN_S

TASTE_COUNT = 48
GENERIC_CATEGORY_COUNT = 16
ITEMS_PER_PLACE = 500
HOTEL_STRIDE = 5
OWN_TASTE_PROBABILITY = 0.8
EVENTS_PER_PART = 1_000_000
STREAM_SHARES = {"behaviour": 0.7, "location": 0.15, "travel": 0.15}


def generate_large_dataset(
    directory: Path,
    user_count: int,
    item_count: int,
    event_count: int,
    review_count: int = 0,
    seed: int = 0,
    end_s: int = DEFAULT_END_S,
) -> None:
    """Write `event_count` shopping, location and travel events in time order, and `review_count` reviews."""
    if min(user_count, item_count) < TASTE_COUNT:
        raise ValueError(f"user_count ({user_count}) and item_count ({item_count}) must be at least {TASTE_COUNT}")
    generator = _TableGenerator(user_count, item_count, np.random.default_rng(seed))
    directory.mkdir(parents=True, exist_ok=True)
    generator.generate_items().write_parquet(directory / "items.parquet")
    generator.generate_users().write_parquet(directory / "users.parquet")
    if review_count:
        generator.generate_reviews(review_count, end_s - SPAN_S, end_s).write_parquet(directory / "reviews.parquet")
    part_count = -(-event_count // EVENTS_PER_PART)
    for part_index in range(part_count):
        row_count = event_count * (part_index + 1) // part_count - event_count * part_index // part_count
        start_s, stop_s = (end_s - SPAN_S + SPAN_S * edge // part_count for edge in (part_index, part_index + 1))
        stream_row_counts = np.diff(np.round(np.cumsum([0, *STREAM_SHARES.values()]) * row_count)).astype(int)
        for stream, stream_row_count in zip(STREAM_SHARES, stream_row_counts, strict=True):
            (directory / stream).mkdir(exist_ok=True)
            frame = getattr(generator, f"generate_{stream}")(stream_row_count, start_s, stop_s)
            frame.write_parquet(directory / stream / f"{part_index:05}.parquet")


class _TableGenerator:
    def __init__(self, user_count: int, item_count: int, rng: np.random.Generator) -> None:
        self._user_count, self._item_count, self._rng = user_count, item_count, rng
        place_count = max(8, item_count // ITEMS_PER_PLACE)
        self._centres = rng.uniform((-40, -170), (60, 170), (place_count, 2))
        self._home_places = rng.integers(place_count, size=user_count)

    def generate_items(self) -> pl.DataFrame:
        item_index = np.arange(self._item_count)
        place_index = self._rng.integers(len(self._centres), size=self._item_count)
        topics = np.where(
            item_index % HOTEL_STRIDE == 0, "hotel", np.array(vocabulary.TASTES)[item_index % len(vocabulary.TASTES)]
        )
        price = self._rng.lognormal(4.5, 0.6, self._item_count).round()
        columns = {
            "item_id": _format_ids("t", item_index),
            "title": _format_ids("Trip ", item_index),
            "place": _format_ids("place", place_index),
        }
        return pl.DataFrame(columns | {"topic": topics, "price": price} | self._draw_coordinates(place_index))

    def generate_users(self) -> pl.DataFrame:
        age = self._rng.choice(vocabulary.AGES, self._user_count)
        return pl.DataFrame({"user_id": _format_ids("u", np.arange(self._user_count)), "age": age})

    def generate_behaviour(self, row_count: int, start_s: int, stop_s: int) -> pl.DataFrame:
        user_index, frame = self._draw_users_and_times(row_count, start_s, stop_s)
        product_index = self._draw_items(user_index, self._item_count)
        is_generic = product_index // TASTE_COUNT % 4 == 3
        category = np.where(
            is_generic,
            TASTE_COUNT + product_index // TASTE_COUNT // 4 % GENERIC_CATEGORY_COUNT,
            product_index % TASTE_COUNT,
        )
        action = self._draw_actions(("view", "fav", "cart", "buy"), row_count)
        return frame.with_columns(
            item_id=_format_ids("p", product_index), action=action, category=_format_ids("c", category)
        )

    def generate_location(self, row_count: int, start_s: int, stop_s: int) -> pl.DataFrame:
        user_index, frame = self._draw_users_and_times(row_count, start_s, stop_s)
        random_places = self._rng.integers(len(self._centres), size=row_count)
        place_index = np.where(self._rng.random(row_count) < 0.9, self._home_places[user_index], random_places)
        return frame.hstack(pl.DataFrame(self._draw_coordinates(place_index)))

    def generate_travel(self, row_count: int, start_s: int, stop_s: int) -> pl.DataFrame:
        user_index, frame = self._draw_users_and_times(row_count, start_s, stop_s)
        action = self._draw_actions(("click", "fav", "cart", "book"), row_count)
        return frame.with_columns(
            item_id=_format_ids("t", self._draw_items(user_index, self._item_count)), action=action
        )

    def generate_reviews(self, row_count: int, start_s: int, stop_s: int) -> pl.DataFrame:
        user_index, frame = self._draw_users_and_times(row_count, start_s, stop_s)
        hotel_index = self._draw_items(user_index, self._item_count) // HOTEL_STRIDE * HOTEL_STRIDE
        texts = pl.Series([" ".join(aspect.praise) for aspect in vocabulary.HOTEL_ASPECTS.values()])
        rating = np.clip(self._rng.normal(3 + (hotel_index % 7) / 4, 0.8).round(), 1, 5)
        return frame.with_columns(
            item_id=_format_ids("t", hotel_index), rating=rating, text=texts.gather(user_index % len(texts))
        )

    def _draw_users_and_times(self, row_count: int, start_s: int, stop_s: int) -> tuple[np.ndarray, pl.DataFrame]:
        user_index = self._rng.integers(self._user_count, size=row_count)
        return user_index, pl.DataFrame(
            {"user_id": _format_ids("u", user_index), "ts": np.sort(self._rng.integers(start_s, stop_s, row_count))}
        )

    def _draw_items(self, user_index: np.ndarray, item_count: int) -> np.ndarray:
        rng, row_count = self._rng, len(user_index)
        taste = np.where(
            rng.random(row_count) < OWN_TASTE_PROBABILITY,
            user_index % TASTE_COUNT,
            rng.integers(TASTE_COUNT, size=row_count),
        )
        rank = (item_count // TASTE_COUNT * rng.random(row_count) ** 3).astype(np.int64)
        return rank * TASTE_COUNT + taste

    def _draw_actions(self, names: tuple[str, ...], row_count: int) -> pl.Series:
        return pl.Series(names).gather(self._rng.choice(len(names), row_count, p=(0.85, 0.04, 0.06, 0.05)))

    def _draw_coordinates(self, place_index: np.ndarray) -> dict[str, np.ndarray]:
        lat, lon = (self._centres[place_index] + self._rng.normal(0, 0.05, (len(place_index), 2))).round(5).T
        return {"lat": lat, "lon": lon}


def _format_ids(prefix: str, indices: np.ndarray) -> pl.Series:
    return prefix + pl.Series(indices).cast(pl.String)
