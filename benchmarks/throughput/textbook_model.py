"""Exports Tripcast's bundle as plain files for the peers, with sample queries on which they tune their searches."""

from pathlib import Path

import msgspec
import numpy as np

from benchmarks.baselines.textbook import TOKEN_LIMITS, Names, UserEncoder
from model.artifacts.bundle import Bundle
from model.kernels.hash_table import find_index
from model.profiles import entry_format, vocabulary
from model.records.geo import encode_cell

QUERY_COUNT = 1000


def export_model(bundle: Bundle, profiles: list[dict], directory: Path) -> None:
    """Arrays are row-major float32. A bundle holds only hashes of tokens, so the names come from `profiles`."""
    directory.mkdir()
    token_vectors, centroids = bundle.user_groups.token_vectors, bundle.user_groups.centroids.vectors
    side_vectors = np.zeros((max(len(token_vectors), len(bundle.lhrm.side_vectors)), bundle.width), np.float32)
    side_vectors[: len(bundle.lhrm.side_vectors)] = bundle.lhrm.side_vectors
    arrays = {
        "tokens": token_vectors,
        "sides": side_vectors,
        "centroids": centroids,
        "half_norms": (centroids**2).sum(axis=1) / 2,
        "items": bundle.item_vectors,
        **bundle.lhrm.user_tower._asdict(),
    }
    for name, array in arrays.items():
        np.asarray(array, np.float32).tofile(directory / f"{name}.f32")

    tokens: dict[str, dict[str, int]] = {kind: {} for kind in TOKEN_LIMITS}
    for kind, positions, space, hash_token in (
        ("shop", slice(0, None, 2), vocabulary.PRODUCT, entry_format.hash_product_id),
        ("shop", slice(1, None, 2), vocabulary.CATEGORY, entry_format.hash_category),
        ("cells", slice(None), vocabulary.CELL, encode_cell),
        ("trips", slice(None), vocabulary.TRIP, entry_format.hash_item_id),
    ):
        for token in {token for profile in profiles for token in profile[kind][positions]}:
            row = find_index(bundle.vocabulary.table, space << vocabulary.SPACE_SHIFT | hash_token(token))
            if 0 <= row < len(side_vectors):
                tokens[kind][token] = row
    names = Names(bundle.width, tokens, [item.item_id for item in bundle.items])
    (directory / "names.json").write_bytes(msgspec.json.encode(names))

    encoder = UserEncoder(directory)
    queries = [encoder.encode_user(dict(profile)) for profile in profiles[:QUERY_COUNT]]
    np.array(queries, np.float32).tofile(directory / "queries.f32")
