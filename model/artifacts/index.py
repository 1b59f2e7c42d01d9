"""The Annoy indexes over item vectors, and the cached shortlists that let similar users share one query."""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from annoy import AnnoyIndex

from model.artifacts.validation import validate_annoy_index

TREE_COUNT = 16
RECALL_K = 20


class AngularIndex:
    """A memory-mapped Annoy index. Nothing may modify `file`, since Annoy would crash, but it may be deleted."""

    def __init__(self, file: Path, dimension: int, content: mmap.mmap | None = None) -> None:
        """`content` is a mapping of `file`, if the caller has one."""
        # Attributes are released in this order. Annoy holds the GIL, so it must not free the file's pages.
        self._annoy = AnnoyIndex(dimension, "angular")
        with file.open("rb") as reader:
            self.content = memoryview(content or mmap.mmap(reader.fileno(), 0, access=mmap.ACCESS_READ))
        validate_annoy_index(self.content, dimension)
        self._annoy.load(str(file))

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, tree_count: int, seed: int) -> AngularIndex:
        with _build_index_file(vectors, tree_count, seed) as file:
            return cls(file, vectors.shape[1])

    def __len__(self) -> int:
        return self._annoy.get_n_items()

    def find_neighbours(self, vector: list[float], limit: int, search_k: int) -> list[int]:
        return self._annoy.get_nns_by_vector(vector, limit, search_k)


@contextmanager
def _build_index_file(vectors: np.ndarray, tree_count: int, seed: int) -> Iterator[Path]:
    annoy = AnnoyIndex(vectors.shape[1], "angular")
    annoy.set_seed(seed)
    for item_index, vector in enumerate(vectors):
        annoy.add_item(item_index, vector.tolist())
    annoy.build(tree_count, n_jobs=1)  # multiple threads would make the trees nondeterministic
    with tempfile.NamedTemporaryFile() as file:
        annoy.save(file.name)
        yield Path(file.name)


class ItemIndex:
    """Approximate maximum inner product search.

    Annoy's own `dot` metric has low recall in a large catalogue. An added coordinate gives all items the same
    norm instead, so that the smallest angle is the highest dot product.
    """

    def __init__(self, file: Path, width: int, search_k: int, content: mmap.mmap | None = None) -> None:
        """`file` and `content` are those of an `AngularIndex`."""
        self.width, self.search_k = width, search_k
        self._index = AngularIndex(file, width + 1, content)

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, seed: int) -> ItemIndex:
        centred = vectors - vectors.mean(axis=0)  # translating all items changes no user's ranking
        squared_norms = (centred**2).sum(axis=1)
        extended = np.column_stack([centred, np.sqrt(squared_norms.max() - squared_norms + 1e-6)])
        with _build_index_file(extended, TREE_COUNT, seed + 1) as file:
            return cls(file, vectors.shape[1], TREE_COUNT * RECALL_K)

    @property
    def content(self) -> memoryview:
        return self._index.content

    def __len__(self) -> int:
        return len(self._index)

    def find_top_items(self, vector: np.ndarray, limit: int) -> list[int]:
        search_k = self.search_k + TREE_COUNT * max(limit - RECALL_K, 0)
        return self._index.find_neighbours([*vector.tolist(), 0.0], limit, search_k)

    def measure_recall(self, queries: np.ndarray, vectors: np.ndarray) -> float:
        """Recall@20 against exact search of `vectors`. An item that ties with the 20th counts as found."""
        k, hit_count = min(RECALL_K, len(vectors)), 0
        for query in queries:
            scores = vectors @ query
            hit_count += int((scores[self.find_top_items(query, k)] >= np.partition(scores, -k)[-k] - 1e-5).sum())
        return hit_count / (k * len(queries))


class ShortlistCache:
    """The top `length` items for each of `vectors`, queried lazily. A short result is padded with -1."""

    def __init__(self, index: ItemIndex, vectors: np.ndarray, length: int) -> None:
        self._index, self._vectors = index, vectors
        self._is_missing = np.ones(len(vectors), np.bool_)
        self._table = np.full((len(vectors), length), -1, np.int32)

    def set_table(self, table: np.ndarray) -> None:
        """Use `table`, whose rows are all filled."""
        self._table, self._is_missing[:] = table, False

    def get_table(self, required_rows: np.ndarray) -> np.ndarray:
        """[vectors, length], in which at least the `required_rows` are filled."""
        for row in set(required_rows[self._is_missing[required_rows]].tolist()):
            items = self._index.find_top_items(self._vectors[row], self._table.shape[1])
            self._table[row, : len(items)] = items
            self._is_missing[row] = False
        return self._table
