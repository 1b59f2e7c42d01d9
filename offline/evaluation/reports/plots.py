"""Plots of the travel metrics: a point for each estimate, and a line for its confidence interval."""

from collections.abc import Callable

from matplotlib.figure import Figure

from offline.evaluation.metrics import Estimate
from offline.evaluation.plan import ABLATIONS, PRODUCT
from offline.evaluation.reports.sections import Section
from offline.evaluation.reports.tables import GROUP_LABELS, TASK_LABELS
from offline.evaluation.results import GroupMetrics, TravelResults

PRODUCT_COLOR, DEFAULT_COLOR = "#c2410c", "#334155"


def build_plot_sections(travel: TravelResults, task: str) -> list[Section]:
    ablation_names = [name for name in travel.methods if name.endswith(tuple(ABLATIONS))]
    sections = []
    if method_names := [name for name in travel.methods if name not in ablation_names]:
        method_names.sort(key=lambda name: -next(iter(travel.methods[name].figures[task].values())).ndcg.value)
        figure = _plot_intervals(travel, task, method_names, lambda metrics: metrics.ndcg)
        sections.append(Section(f"{TASK_LABELS[task]}: NDCG@{travel.k}", "Lines are 95% intervals.", figure=figure))
    if compared_names := sorted(
        (name for name in ablation_names if travel.methods[name].against), key=lambda name: PRODUCT not in name
    ):
        figure = _plot_intervals(travel, task, compared_names, lambda metrics: metrics.ndcg_difference or metrics.ndcg)
        for axes in figure.axes:
            axes.axvline(0, color=DEFAULT_COLOR, linewidth=0.8)
        text = (
            f"The change in NDCG@{travel.k} when one component is removed. An interval entirely below zero marks a "
            "component that helps. The intervals cover the sampling of users, not the randomness of training."
        )
        sections.append(Section(f"{TASK_LABELS[task]}: ablations", text, figure=figure))
    return sections


def _plot_intervals(
    travel: TravelResults, task: str, names: list[str], get_estimate: Callable[[GroupMetrics], Estimate]
) -> Figure:
    groups = travel.sizes[task]
    figure = Figure(figsize=(10, 0.9 + 0.28 * len(names)), layout="constrained")
    all_axes = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    colors = [PRODUCT_COLOR if name.startswith(PRODUCT) else DEFAULT_COLOR for name in names]
    rows = range(len(names))
    for axes, (group, size) in zip(all_axes, groups.items(), strict=True):
        estimates = [get_estimate(travel.methods[name].figures[task][group]) for name in names]
        axes.hlines(rows, [estimate.low for estimate in estimates], [estimate.high for estimate in estimates], colors)
        axes.scatter([estimate.value for estimate in estimates], rows, s=18, color=colors, zorder=3)
        axes.set_title(f"{GROUP_LABELS[group]} ({size.cases:,} cases)", fontsize=10)
        axes.set_yticks(rows, names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4)
        axes.tick_params(labelsize=9, length=0)
        axes.grid(color="#e2e8f0")
        axes.spines[:].set_visible(False)
    return figure
