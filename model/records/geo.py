"""Geohash cells as integers, and distances between points on the globe.

A cell's code is a 1 bit followed by five bits per character, so dropping five bits gives the enclosing region and
codes of different lengths never collide. 0 means no cell.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from model.kernels.jit import jit_kernel
from model.records.fields import GEOHASH_ALPHABET

EARTH_RADIUS_KM = 6371.0


@lru_cache(maxsize=1 << 16)
def encode_cell(geohash: str) -> int:
    code = 1
    for character in geohash:
        code = code << 5 | GEOHASH_ALPHABET.index(character)
    return code


def decode_cell(code: int) -> str:
    return "".join(GEOHASH_ALPHABET[code >> shift & 31] for shift in range(code.bit_length() - 6, -1, -5))


@jit_kernel
def truncate_cell(code: int, length: int) -> int:
    """The cell `code` truncated to `length` characters, or 0 if it has fewer."""
    while code >= 1 << (5 * length + 1):
        code >>= 5
    return code if code >= 1 << (5 * length) else 0


@jit_kernel
def compute_cell_centre(code: int) -> tuple[float, float, float]:
    """The centre of a cell on the unit sphere."""
    bit_count = 0
    while code >> (bit_count + 1):
        bit_count += 5
    lon, lat, lon_step, lat_step = 0.0, 0.0, math.pi / 2, math.pi / 4
    for bit_index in range(bit_count):
        sign = 2 * ((code >> (bit_count - 1 - bit_index)) & 1) - 1
        if bit_index % 2 == 0:
            lon += sign * lon_step
            lon_step /= 2
        else:
            lat += sign * lat_step
            lat_step /= 2
    return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)


def to_unit_vectors(lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """Degrees -> [..., 3] points on the unit sphere. NaN stays NaN."""
    phi, lam = np.radians(lat), np.radians(lon)
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def compute_chord_length(km: float) -> float:
    """The straight-line distance on the unit sphere between points that are `km` apart on the ground."""
    return 2 * math.sin(min(km / EARTH_RADIUS_KM, math.pi) / 2)
