"""Selects the logit's penalties on held-out users. If no parameter group beats popularity, the result is popularity."""

import numpy as np

from offline.training.glohorec.choices import Choices
from offline.training.glohorec.logit import ConditionalLogit, Penalties, fit_logit

PENALTY_GRID = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0)
MAX_CROSS_VALIDATED_CHOICES = 5000  # with more choices, one held-out split is enough


def fit_ranking(choices: Choices, context_count: int) -> tuple[ConditionalLogit, dict[str, float | None]]:
    """The model, and its validation results: the selected penalties, its held-out loss and that of popularity."""
    popularity, split_ids = ConditionalLogit.from_popularity(choices, context_count), choices.folds // 2
    distinct_ids = np.unique(split_ids)
    if len(distinct_ids) < 2:
        return popularity, {}
    splits = [
        (choices.select_rows(split_ids != held_out_id), choices.select_rows(split_ids == held_out_id))
        for held_out_id in (distinct_ids[:1] if len(split_ids) > MAX_CROSS_VALIDATED_CHOICES else distinct_ids)
    ]
    weights = np.concatenate([test.weights for _, test in splits])

    def compute_held_out_losses(penalties: Penalties) -> np.ndarray:
        return np.concatenate(
            [fit_logit(train, context_count, penalties).evaluate_choices(test)[0] for train, test in splits]
        )

    best_penalties = Penalties()
    best_losses = compute_held_out_losses(best_penalties)
    context_groups = [group for column, group in enumerate(("place", "trip")) if choices.contexts[:, column].any()]
    for group in ("core", "detail", *context_groups):
        group_penalties, group_losses = best_penalties, best_losses
        for penalty in PENALTY_GRID:
            penalties = best_penalties._replace(**{group: penalty})
            losses = compute_held_out_losses(penalties)
            if losses @ weights >= group_losses @ weights:
                break
            group_penalties, group_losses = penalties, losses
        # A parameter group must lower the loss by more than one standard error, or a small corpus would fit noise.
        gains = (best_losses - group_losses) * weights
        if gains.mean() > gains.std() / np.sqrt(len(gains)):
            best_penalties, best_losses = group_penalties, group_losses
    baseline_losses = np.concatenate([popularity.evaluate_choices(test)[0] for _, test in splits])
    validation = {
        f"{group}_penalty": penalty if penalty < np.inf else None for group, penalty in best_penalties._asdict().items()
    }
    validation["choice_loss_model"] = float(best_losses.mean())
    validation["choice_loss_popularity"] = float(baseline_losses.mean())
    return fit_logit(choices, context_count, best_penalties), validation
