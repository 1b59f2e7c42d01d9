"""The ranking objective: a conditional logit, which is a softmax over the hotels of the place that a user visited.

    score(user, hotel) = sum over user components c and features d of  weight[c, d] * component[c, d] * feature[d]

A weight is that of the popularity ranking plus offsets from four parameter groups. Each group has an L2 penalty, and an
infinite one disables it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from model.algorithms.glohorec.hotel_features import (
    BASE_FEATURES,
    INTERCEPT,
    PLACE_MEAN,
    POPULARITY,
    PRICE,
    STAY_MEAN,
    TOPICS,
)
from offline.training.glohorec.choices import Choices
from offline.training.glohorec.corpus import build_indicator_matrix

SHARED_TOPIC_PENALTY_FACTOR = 0.1  # for the offset that all topics share
PERSONAL_CONTEXT_PENALTY_FACTOR = 10  # personal weights within a context are many, and each has few examples
REVISIT_PENALTY = 0.5
MAX_EVALUATIONS = 25


class Penalties(NamedTuple):
    """The field names are part of the manifest's keys."""

    core: float = np.inf  # the few weights that a small corpus can determine: base features, and all topics as one
    detail: float = np.inf  # every other pair of a user component and a feature
    place: float = np.inf
    trip: float = np.inf


@dataclass(frozen=True)
class ConditionalLogit:
    weights: np.ndarray  # float32[1 + contexts, components, D]
    revisit_weight: float

    @classmethod
    def from_popularity(cls, choices: Choices, context_count: int) -> ConditionalLogit:
        weights = np.zeros((1 + context_count, *choices.user_components.shape[1:]), np.float32)
        weights[0, INTERCEPT, POPULARITY] = 1
        return cls(weights, 0.0)

    def evaluate_choices(self, choices: Choices) -> tuple[np.ndarray, np.ndarray]:
        """Each choice's negative log-likelihood [n], and each alternative's probability [n, alternatives]."""
        context_offsets = self.weights.copy()
        context_offsets[0] = 0
        weights = (self.weights[0] + context_offsets)[choices.contexts[:, 0]]
        if choices.contexts[:, 1].any():
            weights += context_offsets[choices.contexts[:, 1]]
        preferences = np.einsum("ntd,ntd->nd", weights, choices.user_components)
        revisit_scores = np.float32(self.revisit_weight) * choices.is_revisit
        scores = (choices.hotel_features @ preferences[..., None])[..., 0] + revisit_scores
        scores -= scores.max(1, keepdims=True)  # padding repeats alternative 0, so it is never the only maximum
        odds = np.exp(scores) * choices.mask
        totals = odds.sum(1, keepdims=True)
        return np.log(totals[:, 0]) - scores[:, 0], odds / totals


def fit_logit(choices: Choices, context_count: int, penalties: Penalties) -> ConditionalLogit:
    """The parameters are the offsets from popularity's weights, each component's shared topic offset, and revisit."""
    initial = ConditionalLogit.from_popularity(choices, context_count).weights
    place_indicator, trip_indicator = (build_indicator_matrix(column, len(initial)) for column in choices.contexts.T)
    context_indicator = place_indicator + trip_indicator

    def sum_by_parameter(per_choice: np.ndarray, revisit_sum: float) -> np.ndarray:
        """Sums `per_choice` [n, components, D] into the parameters that each choice depends on."""
        sums = (context_indicator @ per_choice.reshape(len(per_choice), -1)).reshape(initial.shape)
        sums[0] = per_choice.sum(0)
        return np.concatenate([sums.ravel(), sums[0, :, TOPICS].sum(1), [revisit_sum]], dtype=np.float64)

    all_penalties = _compute_parameter_penalties(choices, context_count, penalties)
    is_free = np.isfinite(all_penalties)
    free_penalties = all_penalties[is_free]
    # Preconditioning by the square root of the approximate curvature lets L-BFGS converge in a few steps.
    curvature = sum_by_parameter(
        choices.user_components**2 * choices.weights[:, None, None], choices.is_revisit.mean(1).sum() / 4
    )
    scales = 1 / np.sqrt(curvature[is_free] + free_penalties)

    def build_model(values: np.ndarray) -> ConditionalLogit:
        parameters = np.zeros(len(is_free), np.float32)
        parameters[is_free] = values
        weights = initial + parameters[: initial.size].reshape(initial.shape)
        weights[0, :, TOPICS] += parameters[initial.size : -1, None]
        return ConditionalLogit(weights, float(parameters[-1]))

    def compute_loss_and_gradient(scaled_values: np.ndarray) -> tuple[float, np.ndarray]:
        values = scaled_values * scales
        losses, score_gradients = build_model(values).evaluate_choices(choices)
        score_gradients[:, 0] -= 1
        score_gradients *= choices.weights[:, None]
        gradient = sum_by_parameter(
            choices.user_components * (score_gradients[:, None] @ choices.hotel_features),
            (score_gradients * choices.is_revisit).sum(),
        )
        loss = losses.astype(np.float64) @ choices.weights + free_penalties @ values**2 / 2
        return loss, (gradient[is_free] + free_penalties * values) * scales

    options = {"maxfun": MAX_EVALUATIONS, "ftol": 1e-5}
    result = minimize(compute_loss_and_gradient, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options=options)
    return build_model(result.x * scales)


def _compute_parameter_penalties(choices: Choices, context_count: int, penalties: Penalties) -> np.ndarray:
    per_weight = np.full((1 + context_count, *choices.user_components.shape[1:]), np.inf)
    per_weight[np.unique(choices.contexts[:, 0])] = penalties.place
    per_weight[np.unique(choices.contexts[:, 1])] = penalties.trip
    per_weight[:, STAY_MEAN:] *= PERSONAL_CONTEXT_PENALTY_FACTOR
    per_weight[0] = penalties.detail
    core_penalty = min(penalties.core, penalties.detail)
    per_weight[0, [INTERCEPT, STAY_MEAN], : len(BASE_FEATURES)] = per_weight[0, PLACE_MEAN, PRICE] = core_penalty
    # Each penalty is multiplied by its input's mean square, so that it applies to the weight's effect. Topics share one
    # scale, or a rare topic could get a huge weight, and one of its words would determine a user's list.
    scales = np.square(choices.user_components, dtype=np.float64).mean(0)
    topic_scales = scales[:, TOPICS].sum(1) / max(scales.shape[1] - len(BASE_FEATURES), 1)
    scales[:, TOPICS] = topic_scales[:, None]
    scales, topic_scales = (np.where(values > 1e-12, values, np.inf) for values in (scales, topic_scales))
    shared_topic_penalties = penalties.core * SHARED_TOPIC_PENALTY_FACTOR * topic_scales
    return np.concatenate([(per_weight * scales).ravel(), shared_topic_penalties, [REVISIT_PENALTY]])
