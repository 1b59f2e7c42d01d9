"""A trained model and its directory on disk: a manifest, arrays without pickle, and the ANN indexes."""

import hashlib
import typing
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import numpy as safetensors

from model.algorithms.glohorec.inference import GloHoRec
from model.algorithms.lhrm import Lhrm, UserGroups
from model.artifacts import feature_schema
from model.artifacts.index import AngularIndex, ItemIndex, ShortlistCache
from model.artifacts.item_columns import EncodedItems
from model.artifacts.item_features import NewItemEncoder, compute_interaction_quantiles
from model.artifacts.manifest import FORMAT, MANIFEST_FILE, InvalidBundleError, Manifest, read_manifest
from model.artifacts.migration import migrate_format_1
from model.artifacts.parameters import (
    INDEX,
    MAX_CANDIDATE_LIMITS,
    BookingTransitions,
    GraphEmbeddings,
    InteractionStatistics,
    RetrievalParameters,
    ScorerWeights,
    SegmentLifts,
)
from model.artifacts.precomputed import PrecomputedData, PrecomputedMetadata
from model.artifacts.shared_copies import TemporaryDirectoryError, map_arrays, map_file, verify_checksum
from model.artifacts.stored_arrays import align_features, flatten_arrays, restore_value
from model.artifacts.stored_items import ItemIds, StoredItems
from model.artifacts.validation import count_stored_items, validate_arrays, validate_hotels, validate_precomputed
from model.filtering.attribute_index import AttributeColumn, build_attribute_columns
from model.profiles.vocabulary import Vocabulary
from model.records.record_types import Item

ARRAYS_FILE = "arrays.safetensors"
DETAILS_FILE = "details.json"
INDEX_FILE = "items.ann"
SIMILARITY_INDEX_FILE = "similar.ann"
HOTELS_FILE = "hotels.safetensors"
# Each field of `Bundle` that is stored as arrays, and its stored name.
_ARRAY_FIELDS = {
    "vocabulary": "vocabulary",
    "user_groups": "groups",
    "lhrm": "lhrm",
    "statistics": "evidence",
    "graph": "graph",
    "segment_lifts": "segments",
    "booking_transitions": "bookings",
    "scorer_weights": "blend",
    "retrieval": "search",
    "item_vectors": "item_vectors",
    "item_features": "item_signals",
    "empty_user_vector": "blank_user",
    "interacted_item_count": "chosen",
    "popular_item_count": "popular",
}
LHRM_ONLY_WEIGHTS = {feature_schema.LHRM_SCORE: 1.0, feature_schema.LHRM_ITEM_BIAS: 1.0}
_SIMILARITY_TREE_COUNT, _SIMILARITY_SEED = 4, 1
# Far below the recall that retrain calibrates to, and far above that of a broken Annoy build.
MIN_RECALL_AT_LOAD = 0.7


class _Details(msgspec.Struct, omit_defaults=True):
    category_names: dict[int, str]
    hotels: Any
    precomputed: PrecomputedMetadata | None = None
    # Only without `precomputed`. They are decoded individually, since one long call would hold the GIL.
    items: list[msgspec.Raw] = []


@dataclass(frozen=True)
class Bundle:
    """`save` stores the cached properties that are slow to derive, and `load` restores them. A copy has none."""

    manifest: Manifest
    items: Sequence[Item]  # most popular first
    category_names: dict[int, str]
    index: ItemIndex
    hotel_model: GloHoRec | None
    # The fields from here on are stored as arrays.
    vocabulary: Vocabulary
    user_groups: UserGroups
    lhrm: Lhrm
    statistics: InteractionStatistics
    graph: GraphEmbeddings
    segment_lifts: SegmentLifts
    booking_transitions: BookingTransitions
    scorer_weights: ScorerWeights
    retrieval: RetrievalParameters
    item_vectors: np.ndarray  # s_i with no user group, which is what the index holds
    item_features: np.ndarray
    empty_user_vector: np.ndarray  # s_u of a user with no tokens
    interacted_item_count: int  # the number of leading items that have a travel event or review
    popular_item_count: int  # the number of leading items that a reason may call popular

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def width(self) -> int:
        return self.item_vectors.shape[1]

    @cached_property
    def mean_item_vector(self) -> np.ndarray:
        return self.item_vectors.mean(axis=0)

    @property
    def similarity_origin(self) -> np.ndarray:
        """Only user vectors of the tuned form end in 1, which makes an item's last coordinate its bias."""
        return self.mean_item_vector[: self.width - int(self.empty_user_vector[-1] == 1)]

    @cached_property
    def similarity_index(self) -> AngularIndex:
        """`index` orders by dot product and bias, and misses most of the neighbours by cosine."""
        vectors = self.item_vectors[:, : len(self.similarity_origin)] - self.similarity_origin
        return AngularIndex.from_vectors(vectors, _SIMILARITY_TREE_COUNT, _SIMILARITY_SEED)

    @cached_property
    def item_ids(self) -> ItemIds:
        return ItemIds(self.items)

    @cached_property
    def encoded_items(self) -> EncodedItems:
        return EncodedItems.from_items(self.items, self.hotel_model.item_ids if self.hotel_model else ())

    @cached_property
    def attribute_columns(self) -> dict[str, AttributeColumn]:
        return build_attribute_columns(self.items)

    @cached_property
    def interaction_quantiles(self) -> np.ndarray:
        return compute_interaction_quantiles(self.item_features, self.interacted_item_count)

    @cached_property
    def new_item_encoder(self) -> NewItemEncoder:
        return NewItemEncoder(
            self.lhrm,
            self.empty_user_vector,
            self.encoded_items,
            self.item_features,
            self.interaction_quantiles,
            self.interacted_item_count,
        )

    @cached_property
    def _shortlist_caches(self) -> dict[int, ShortlistCache]:
        return {}

    def get_shortlist_cache(self, length: int) -> ShortlistCache:
        """The shortlists of `retrieval.prototypes`."""
        if length not in self._shortlist_caches:
            self._shortlist_caches[length] = ShortlistCache(self.index, self.retrieval.prototypes, length)
        return self._shortlist_caches[length]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def with_lhrm_only(self) -> Bundle:
        """A copy that ranks by the LHRM score (equation 4) only."""
        return replace(
            self,
            scorer_weights=ScorerWeights.from_linear_weights(LHRM_ONLY_WEIGHTS),
            retrieval=self.retrieval._replace(candidate_limits=MAX_CANDIDATE_LIMITS),
        )

    def save(self, directory: Path, version: str) -> None:
        shortlist_cache = self.get_shortlist_cache(self.retrieval.candidate_limits[INDEX])
        precomputed = PrecomputedData(
            self.items if isinstance(self.items, StoredItems) else StoredItems.from_items(self.items),
            self.encoded_items,
            self.attribute_columns,
            self.interaction_quantiles,
            shortlist_cache.get_table(np.arange(len(self.retrieval.prototypes))),
        )
        arrays = precomputed.to_arrays()
        for field_name, stored_name in _ARRAY_FIELDS.items():
            arrays |= flatten_arrays(getattr(self, field_name), stored_name)
        hotel_metadata = self.hotel_model and self.hotel_model.to_metadata()
        files: dict[str, bytes | memoryview] = {
            ARRAYS_FILE: safetensors.save(arrays),
            DETAILS_FILE: msgspec.json.encode(_Details(self.category_names, hotel_metadata, precomputed.to_metadata())),
            INDEX_FILE: self.index.content,
            SIMILARITY_INDEX_FILE: self.similarity_index.content,
        }
        if self.hotel_model:
            files[HOTELS_FILE] = safetensors.save(
                {name: np.array(array, order="C") for name, array in self.hotel_model.to_arrays().items()}
            )
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        manifest = msgspec.structs.replace(
            self.manifest,
            format=FORMAT,
            version=version,
            features=feature_schema.get_feature_names(),
            checksums=checksums,
        )
        files[MANIFEST_FILE] = msgspec.json.format(msgspec.json.encode(manifest))
        directory.mkdir(parents=True)
        for name, content in files.items():
            (directory / name).write_bytes(content)

    @classmethod
    def load(cls, directory: Path) -> Bundle:
        manifest = read_manifest(directory)
        try:
            bundle = cls._read_files(directory, manifest)
            bundle._check_items()
        except TemporaryDirectoryError:
            raise
        except Exception as error:  # whatever the cause, the live model must keep serving
            raise InvalidBundleError(f"model {directory.name} is damaged: {error}") from error
        return bundle

    @classmethod
    def _read_files(cls, directory: Path, manifest: Manifest) -> Bundle:
        details = msgspec.json.decode(verify_checksum(directory / DETAILS_FILE, manifest).read_bytes(), type=_Details)
        arrays = map_arrays(directory / ARRAYS_FILE, manifest)
        item_count = count_stored_items(arrays) if details.precomputed else len(details.items)
        if manifest.format == 1:
            migrate_format_1(arrays, item_count)
        else:
            align_features(arrays, manifest.features)
            validate_arrays(arrays, item_count)
        field_types = typing.get_type_hints(cls)
        values = {
            name: restore_value(field_types[name], stored_name, arrays) for name, stored_name in _ARRAY_FIELDS.items()
        }
        path, content = map_file(directory / INDEX_FILE, manifest)
        index = ItemIndex(path, values["item_vectors"].shape[1], values["retrieval"].search_k, content)
        hotel_model = None
        if details.hotels is not None:
            hotel_arrays = map_arrays(directory / HOTELS_FILE, manifest)
            validate_hotels(hotel_arrays, details.hotels)
            hotel_model = GloHoRec.from_arrays(hotel_arrays, details.hotels)
        if details.precomputed is None:
            rows = map(msgspec.json.decode, details.items)
            items = StoredItems.from_items(Item(item_id, ts and ts / 1000, *rest) for item_id, ts, *rest in rows)
            return cls(manifest, items, details.category_names, index, hotel_model, **values)
        validate_precomputed(arrays, details.precomputed, len(hotel_model.item_ids) if hotel_model else 0)
        precomputed = PrecomputedData.from_arrays(arrays, details.precomputed)
        bundle = cls(manifest, precomputed.items, details.category_names, index, hotel_model, **values)
        bundle._restore_cached_properties(precomputed, directory)
        return bundle

    def _restore_cached_properties(self, precomputed: PrecomputedData, directory: Path) -> None:
        path, content = map_file(directory / SIMILARITY_INDEX_FILE, self.manifest)
        vars(self).update(
            encoded_items=precomputed.encoded_items,
            attribute_columns=precomputed.attribute_columns,
            interaction_quantiles=precomputed.interaction_quantiles,
            similarity_index=AngularIndex(path, len(self.similarity_origin), content),
        )
        self._check_item_count(SIMILARITY_INDEX_FILE, len(self.similarity_index))
        self.get_shortlist_cache(self.retrieval.candidate_limits[INDEX]).set_table(precomputed.shortlists)

    def _check_items(self) -> None:
        self._check_item_count("the item list", len(self.item_ids.keys))  # reading the ids validates each item
        self._check_item_count(INDEX_FILE, len(self.index))
        recall = self.index.measure_recall(self.retrieval.probes, self.item_vectors)
        if recall < MIN_RECALL_AT_LOAD:
            raise ValueError(f"{INDEX_FILE} has recall {recall:.0%}, expected at least {MIN_RECALL_AT_LOAD:.0%}")

    def _check_item_count(self, name: str, item_count: int) -> None:
        if item_count != len(self.item_vectors):
            raise ValueError(f"{name} has {item_count} items, but item_vectors has {len(self.item_vectors)}")
