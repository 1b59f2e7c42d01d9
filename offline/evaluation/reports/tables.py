"""The metrics as text and tables."""

from offline.evaluation.reports.sections import Section, format_timestamp
from offline.evaluation.results import EvaluationResults, TravelResults

TASK_LABELS = {"open": "No destination", "destination": "Destination known"}
GROUP_LABELS = {"cold": "cold", "never": "never travelled", "lapsed": "lapsed", "active": "active"}


def build_summary_sections(results: EvaluationResults) -> list[Section]:
    """The sections that are printed to the terminal."""
    sections = [build_overview_section(results.travel)] if results.travel else []
    return sections + [section for section in build_hotel_sections(results) if section.table or not section.figure]


def build_hotel_sections(results: EvaluationResults) -> list[Section]:
    if not results.hotels:
        return []
    from offline.evaluation.hotels import report

    return report.build_sections(results.hotels)


def build_overview_section(travel: TravelResults) -> Section:
    """The NDCG of every method, in one table."""
    columns = [(task, group) for task, sizes in travel.sizes.items() for group in sizes]
    table = [["method", *(group if task == "open" else f"{group}+place" for task, group in columns)]]
    table.append(["(cases)", *(f"{travel.sizes[task][group].cases:,}" for task, group in columns)])
    for name, method in travel.methods.items():
        table.append([name, *(f"{method.figures[task][group].ndcg.value:.3f}" for task, group in columns)])
    tuning_text = f"were tuned on the training events from {format_timestamp(travel.validation_start)} on"
    start, end = format_timestamp(travel.start), format_timestamp(travel.end)
    text = (
        f"Trained on the {travel.training_events:,} travel events before {start}, and tested on those "
        f"up to {end}, with {travel.items:,} items. Cold users have had no travel event for 30 days: "
        "they have never travelled, or have lapsed. With +place, the request names the destination. "
        f"Baselines {tuning_text if travel.validation_start else 'were not tuned'}."
    )
    if travel.without_shopping:
        text += f" {travel.without_shopping:,} cases of users with no earlier shopping event are excluded."
    return Section(f"NDCG@{travel.k}", text, table)


def build_detail_section(travel: TravelResults, task: str, group: str) -> Section:
    """Every metric of one `task` and `group`, with its confidence interval."""
    table = [["method", f"NDCG@{travel.k}", f"hit rate@{travel.k}", "coverage", "NDCG difference", "against"]]
    for name, method in travel.methods.items():
        metrics = method.figures[task][group]
        difference = "" if metrics.ndcg_difference is None else f"{metrics.ndcg_difference:+.3f}"
        estimates = (f"{estimate:.3f}" for estimate in (metrics.ndcg, metrics.hit_rate, metrics.coverage))
        table.append([name, *estimates, difference, method.against or ""])
    size = travel.sizes[task][group]
    text = f"{size.cases:,} cases of {size.users:,} users. Brackets hold 95% intervals, from resampling users."
    return Section(f"{TASK_LABELS[task]}: {GROUP_LABELS[group]} users", text, table)


def build_settings_sections(travel: TravelResults) -> list[Section]:
    rows = [
        [name, TASK_LABELS[task], GROUP_LABELS[group], metrics.settings]
        for name, method in travel.methods.items()
        for task, groups in method.figures.items()
        for group, metrics in groups.items()
        if metrics.settings
    ]
    return [Section("Settings of the baselines", "", [["method", "task", "users", "settings"], *rows])] if rows else []
