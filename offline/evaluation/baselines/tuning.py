"""Selects each baseline's hyperparameters on the validation period, and then runs it on the test period."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from offline.evaluation.baselines.als import Als
from offline.evaluation.baselines.counting import CellPopularity, MaxCoverage, OwnTrips, Popularity, Random, Regional
from offline.evaluation.baselines.lists import BaselineRunner
from offline.evaluation.baselines.llae import Llae
from offline.evaluation.baselines.ranker import BaselineRanker
from offline.evaluation.baselines.spectral import Spectral
from offline.evaluation.labelled_requests import RankedLists

BASELINES: dict[str, type[BaselineRanker]] = {
    "random": Random,
    "popularity": Popularity,
    "cell-popularity": CellPopularity,
    "regional": Regional,
    "own-trips": OwnTrips,
    "max-coverage": MaxCoverage,
    "spectral": Spectral,
    "llae": Llae,
    "als": Als,
}
TUNED_GROUPS = ("never", "lapsed", "active")
# With fewer validation cases the selection would be noise, so the group takes the best settings over all users.
MIN_TUNING_CASES = 100


class BaselineOutput(NamedTuple):
    """Per task: the lists, and the settings used for each group of users."""

    lists: dict[str, RankedLists]
    settings: dict[str, dict[str, str]]


def run_baseline(
    name: str, validation: BaselineRunner | None, test: BaselineRunner, progress: Callable[[str], None]
) -> BaselineOutput:
    """Each task and group gets its own best settings. Without `validation`, all get the first in the grid."""
    ranker_class: Any = BASELINES[name]
    grid = [
        dict(zip(ranker_class.PARAMETER_GRID, values, strict=True))
        for values in product(*ranker_class.PARAMETER_GRID.values())
    ]
    grid_indices: dict[tuple[str, str], int] = {}
    if validation and len(grid) > 1:
        progress(f"{name}: trying {len(grid)} settings on the validation period")
        grid_indices = _select_settings(ranker_class, grid, validation)
    progress(f"{name}: ranking the test period")
    tasks = test.period.tasks
    grid_indices = {(task, group): grid_indices.get((task, group), 0) for task in tasks for group in TUNED_GROUPS}
    output = BaselineOutput({task: [[]] * len(tasks[task]) for task in tasks}, {task: {} for task in tasks})
    for grid_index in sorted(set(grid_indices.values())):
        ranker = ranker_class(test.training, **grid[grid_index])
        for task, requests in tasks.items():
            groups = [group for group in TUNED_GROUPS if grid_indices[task, group] == grid_index]
            lists = test.generate_lists(ranker, task) if groups else []
            for group in groups:
                output.settings[task][group] = " ".join(f"{key}={value}" for key, value in grid[grid_index].items())
                for case_index in requests.get_group_indices(group):
                    output.lists[task][case_index] = lists[case_index]
    return output


def _select_settings(
    ranker_class: Callable[..., BaselineRanker], grid: list[dict[str, Any]], runner: BaselineRunner
) -> dict[tuple[str, str], int]:
    scores: dict[str, list[np.ndarray]] = {task: [] for task in runner.period.tasks}
    for settings in grid:
        ranker = ranker_class(runner.training, **settings)
        for task, requests in runner.period.tasks.items():
            scores[task].append(requests.compute_ndcg(runner.generate_lists(ranker, task)))
    grid_indices = {}
    for task, requests in runner.period.tasks.items():
        for group in TUNED_GROUPS:
            case_indices = requests.get_group_indices(group)
            columns = case_indices if len(case_indices) >= MIN_TUNING_CASES else slice(None)
            score_matrix = np.array(scores[task])[:, columns]
            grid_indices[task, group] = int(score_matrix.mean(axis=1).argmax())
    return grid_indices
