"""LHRM's first module: skip-gram over each user's tokens, mean pooling, and k-means user groups."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from model.algorithms.lhrm import PointSet, UserGroups, embed_users, find_nearest_points
from model.profiles import vocabulary as spaces
from model.profiles.entry_format import TIME_MASK
from model.profiles.vocabulary import TokenBatch
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.training.embeddings.skipgram import Sentences, train_skip_gram
from offline.training.embeddings.tokenization import TokenTable, build_token_matrix, generate_token_batches

SOURCE_DOMAIN_SPACES = (spaces.PRODUCT, spaces.CATEGORY, spaces.CELL)
MEMBERS_PER_GROUP = 8
MAX_CLUSTERS = 128
CLUSTERING_USER_COUNT = 40_000  # 300 for each centroid


def fit_k_means(points: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """The centroids, of which there are at most `len(points)`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than clusters is harmless
        k_means = KMeans(min(cluster_count, len(points)), n_init=1, max_iter=25, random_state=seed).fit(points)
    return k_means.cluster_centers_.astype(np.float32)


class UserSentences(NamedTuple):
    sentences: Sentences  # one for each user
    clustering_sample: list[TokenBatch]
    nonempty_count: int


def build_user_sentences(
    shard: EventLog, tokens: TokenTable, user_share: float, shard_count: int, settings: TrainingSettings
) -> UserSentences:
    """Of `user_share` of the shard's users. The clustering sample is one of `shard_count` equal parts."""
    rng, user_count = np.random.default_rng(settings.seed), len(shard.user_ids)
    user_indices = np.linspace(0, user_count, math.ceil(user_count * user_share), endpoint=False).astype(np.int64)
    batches = generate_token_batches(shard, tokens.vocabulary, user_indices, TIME_MASK)
    matrices = [build_token_matrix(batch, SOURCE_DOMAIN_SPACES, len(tokens.keys)) for batch in batches]
    sentences = sparse.vstack(matrices, format="csr")
    ids, lengths = sentences.indices.astype(np.int32), np.diff(sentences.indptr)
    if settings.form == "tuned":  # shuffle each sentence, or cells and products would co-occur only at their boundary
        ids = ids[np.argsort(np.repeat(user_indices, lengths) + rng.random(len(ids)))]
    candidates = rng.permutation(user_indices[lengths > 0] if lengths.any() else user_indices)
    sample_indices = candidates[: math.ceil(CLUSTERING_USER_COUNT / shard_count)]
    sample = list(generate_token_batches(shard, tokens.vocabulary, sample_indices, TIME_MASK))
    return UserSentences(Sentences(ids, sentences.indptr), sample, int((lengths > 0).sum()))


def fit_user_groups(
    corpus: Sequence[Sentences], shards: Sequence[UserSentences], tokens: TokenTable, settings: TrainingSettings
) -> UserGroups:
    token_vectors, embedding_batches, user_count = train_skip_gram(corpus, len(tokens.keys), settings), [], 0
    for shard in shards:
        embedding_batches += [embed_users(batch, token_vectors) for batch in shard.clustering_sample]
        user_count += shard.nonempty_count
    embeddings = np.concatenate(embedding_batches)
    cluster_count = settings.clusters or int(np.clip(np.sqrt(user_count) / 2, 1, MAX_CLUSTERS))
    centroids = fit_k_means(embeddings, cluster_count, settings.seed)

    members = np.repeat(centroids[:, None], MEMBERS_PER_GROUP if settings.user_group else 0, axis=1)
    clusters = find_nearest_points(PointSet.from_vectors(centroids), embeddings)
    for cluster, group in enumerate(members):
        member_embeddings = embeddings[clusters == cluster][: len(group)]
        group[: len(member_embeddings)] = member_embeddings
    return UserGroups(token_vectors, PointSet.from_vectors(centroids), members)
