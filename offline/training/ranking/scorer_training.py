"""Trains the scorer's heads, and falls back to fixed weights that beat a trained head in cross-validation."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from model.artifacts import feature_schema as schema
from model.artifacts.bundle import LHRM_ONLY_WEIGHTS
from model.artifacts.feature_schema import (
    CONTEXT_FEATURE_COUNT,
    FEATURE_COUNT,
    FEATURES,
    FIRST_ITEM_FEATURE,
    GLOHOREC_SCORE,
)
from model.artifacts.item_features import TAIL_SHARE, compute_bounds
from model.artifacts.parameters import HIDDEN_UNIT_COUNT, LOWER, UPPER, ScorerWeights
from offline.training.device import flush_denormals
from offline.training.lhrm.network import to_array
from offline.training.optimizer import Adam
from offline.training.ranking.dataset import MAX_RELEVANT_COUNT, RankingDataset

# The simple methods among the scorer's inputs. A head that loses to one of them is not shipped.
INPUT_WEIGHTS = {
    "popularity": {schema.POPULARITY: 1.0},
    "trend": {schema.TREND: 1.0},
    "regional": {schema.TREND: 1.0, schema.REGION_PLACE_LIFT: 1.0, schema.REGION_ITEM_LIFT: 1.0},
    "graph": {
        schema.POPULARITY: 1.0,
        schema.SHOPPING_GRAPH_SCORE: 1.0,
        schema.TRAVEL_GRAPH_SCORE: 1.0,
        schema.SPECTRAL_SCORE: 1.4,
    },
    "lhrm": LHRM_ONLY_WEIGHTS,
    "own_history": {
        schema.POPULARITY: 0.1,
        schema.ITEM_SEEN: 5.0,
        schema.ITEM_RECENCY: 5.0,
        schema.ITEM_IN_SESSION: 5.0,
    },
}
# Hand-set weights. They are served when there are too few cases to train on, and they initialize training.
DEFAULT_WEIGHTS = ScorerWeights.from_linear_weights(
    {column: feature.default_weight for column, feature in enumerate(FEATURES)}
)
VALIDATION_EPOCH_COUNT, EPOCH_COUNT, MIN_STEP_COUNT, LEARNING_RATE = 12, 24, 100, 0.03
MIN_BATCH_SIZE, BATCHES_PER_EPOCH = 64, 40
# Divided by the total weight of the cases, so that regularization weakens as the dataset grows.
L2_PENALTY = 16.0
MIN_VALIDATION_CASES = 30


class ScorerHead(NamedTuple):
    """One head of a `ScorerWeights`."""

    linear: np.ndarray
    hidden: np.ndarray
    context: np.ndarray
    bias: np.ndarray
    output: np.ndarray
    bounds: np.ndarray

    @classmethod
    def from_weights(cls, scorer_weights: ScorerWeights) -> ScorerHead:
        return cls(*(array[0] for array in scorer_weights))


def compute_scores(head: ScorerHead, features: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
    """The torch equivalent of `model.ranking.scorer.score_candidates`."""
    return _apply_weights(head, _clip_features(features, head.bounds), context)


def _clip_features(features: torch.Tensor, bounds: np.ndarray | torch.Tensor) -> torch.Tensor:
    clipped = features.clone()
    clipped[..., FIRST_ITEM_FEATURE:].clamp_(torch.as_tensor(bounds[LOWER]), torch.as_tensor(bounds[UPPER]))
    return clipped


def _apply_weights(head: ScorerHead, features: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
    linear, hidden, context_weights, bias, output, _ = map(torch.as_tensor, head)
    activations = (features @ hidden.T).add_((context @ context_weights.T + bias).unsqueeze(1)).relu_()
    return features @ linear + activations @ output


@flush_denormals()
def fit_head(dataset: RankingDataset, seed: int, with_place: bool, epoch_count: int = EPOCH_COUNT) -> ScorerHead:
    """Softmax loss over each case's candidates, on standardized features, regularized towards DEFAULT_WEIGHTS."""
    if not len(dataset.weights):
        return ScorerHead.from_weights(DEFAULT_WEIGHTS)
    stride = len(dataset.weights) // 1000 + 1
    feature_sample = dataset.features[::stride][dataset.multiplicities[::stride] > 0]
    mean, scale = _fit_standardizer(feature_sample)
    quantiles = np.quantile(feature_sample[:, FIRST_ITEM_FEATURE:], (TAIL_SHARE, 1 - TAIL_SHARE), axis=0)
    bounds = torch.from_numpy(compute_bounds(*quantiles))
    context_mean, context_scale = _fit_standardizer(dataset.context)
    if with_place:  # within a place GloHoRec's logits are calibrated on reviews, so clicks must not reweight them
        scale[GLOHOREC_SCORE] = 0
    default_linear = torch.from_numpy(ScorerHead.from_weights(DEFAULT_WEIGHTS).linear)

    generator = torch.Generator().manual_seed(seed)
    shapes = (
        (FEATURE_COUNT,),
        (HIDDEN_UNIT_COUNT, FEATURE_COUNT),
        (HIDDEN_UNIT_COUNT, CONTEXT_FEATURE_COUNT),
        (HIDDEN_UNIT_COUNT,),
        (HIDDEN_UNIT_COUNT,),
    )
    parameters = [
        (0.1 * torch.randn(shape, generator=generator) * (index > 0)).requires_grad_()
        for index, shape in enumerate(shapes)
    ]

    def build_head_tensors() -> list[torch.Tensor]:
        """The fields of a `ScorerHead`, with the standardization folded into the weights."""
        hidden, context = parameters[1] * scale, parameters[2] * context_scale
        bias = parameters[3] - hidden @ mean - context @ context_mean
        return [default_linear + parameters[0] * scale, hidden, context, bias, parameters[4], bounds]

    features, context, multiplicities, gains, weights, _ = map(torch.from_numpy, dataset)
    features, log_multiplicities = _clip_features(features, bounds), multiplicities.log().clamp(min=-1e4)
    targets, penalty = gains * weights.unsqueeze(1), L2_PENALTY / float(weights.sum())
    optimizer = Adam(parameters, LEARNING_RATE, fused=True)
    batch_size, mean_target = max(len(weights) // BATCHES_PER_EPOCH, MIN_BATCH_SIZE), targets.sum(dim=1).mean()
    step_count = max(epoch_count * len(weights) // batch_size, MIN_STEP_COUNT)
    order = torch.cat([torch.randperm(len(weights), generator=generator) for _ in range(epoch_count)])
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / step_count)
        rows = order[torch.arange(step * batch_size, (step + 1) * batch_size) % len(order)]
        head = ScorerHead(*build_head_tensors())  # type: ignore[arg-type]
        scores = _apply_weights(head, features[rows], context[rows]) + log_multiplicities[rows]
        log_probabilities = scores.log_softmax(dim=1)[:, :MAX_RELEVANT_COUNT]
        loss = -(targets[rows] * log_probabilities).sum() / (mean_target * batch_size)
        optimizer.zero_grad()
        (loss + penalty * sum(parameter.square().sum() for parameter in parameters)).backward()
        optimizer.step()
    return ScorerHead(*map(to_array, build_head_tensors()))


def _fit_standardizer(values: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """Each column's mean and 1 / standard deviation.

    A constant column gets scale 0, and so learns no weight. The scale is capped so that a sparse one is not amplified.
    """
    deviation = values.std(axis=0, dtype=np.float64)
    scale = np.where(deviation > 1e-5, 1 / np.maximum(deviation, 0.1), 0)
    return torch.from_numpy(values.mean(axis=0)), torch.from_numpy(scale.astype(np.float32))


class HeadSelection(NamedTuple):
    name: str  # stored in the manifest: "learned", "averaged", "plain" (DEFAULT_WEIGHTS) or a key of INPUT_WEIGHTS
    head: ScorerHead
    ndcg: dict[str, float]  # of every option


def select_head(
    dataset: RankingDataset, seed: int, with_place: bool = False, auxiliary: RankingDataset | None = None
) -> HeadSelection:
    """The head with the best NDCG. The learned one is scored by two-fold cross-validation over users, then refitted.

    So is its average with the best fixed head, which has less variance.
    It also trains on `auxiliary` cases, up to the size of `dataset`, but is not validated on them.
    """
    heads = {"plain": ScorerHead.from_weights(DEFAULT_WEIGHTS)}
    if len(dataset.weights) < MIN_VALIDATION_CASES:
        return HeadSelection("plain", heads["plain"], {})
    for name, weights in INPUT_WEIGHTS.items():
        heads[name] = ScorerHead.from_weights(ScorerWeights.from_linear_weights({GLOHOREC_SCORE: 1.0} | weights))
    pooled = dataset
    if auxiliary is not None:
        pooled = RankingDataset.from_parts([dataset, auxiliary.select_rows(slice(len(dataset.weights)))])
    folds = [dataset.select_rows(dataset.user_indices % 2 == parity) for parity in range(2)]

    def measure_ndcg(fold_heads: Iterable[ScorerHead]) -> float:
        total = 0.0
        for fold, head in zip(folds, fold_heads, strict=True):
            scores = compute_scores(head, torch.from_numpy(fold.features), torch.from_numpy(fold.context))
            total += fold.compute_ndcg(scores.numpy()) @ fold.weights
        return float(total / dataset.weights.sum())

    ndcg = {name: measure_ndcg([head, head]) for name, head in heads.items()}
    best_fixed = heads[max(ndcg, key=ndcg.__getitem__)]
    fold_heads = [
        fit_head(pooled.select_rows(pooled.user_indices % 2 != parity), seed, with_place, VALIDATION_EPOCH_COUNT)
        for parity in range(2)
    ]
    ndcg["learned"] = measure_ndcg(fold_heads)
    ndcg["averaged"] = measure_ndcg(_average_heads(head, best_fixed) for head in fold_heads)
    name = max(ndcg, key=ndcg.__getitem__)
    if name not in heads:
        learned = fit_head(pooled, seed, with_place)
        heads |= {"learned": learned, "averaged": _average_heads(learned, best_fixed)}
    return HeadSelection(name, heads[name], ndcg)


def _average_heads(learned: ScorerHead, linear: ScorerHead) -> ScorerHead:
    """The head whose scores are the mean of both. `linear` must have no hidden layer."""
    return learned._replace(linear=(learned.linear + linear.linear) / 2, output=learned.output / 2)
