"""The experiments' results as sections of the evaluation report."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from offline.evaluation.hotels.methods import GLOHOREC, PRECISION, RMSE
from offline.evaluation.reports.sections import Section

_METRIC_LABELS = {RMSE: "RMSE (lower is better)", PRECISION: "precision@5 (higher is better)"}


def build_sections(result: dict[str, Any]) -> list[Section]:
    if "skipped" in result:
        return [Section("Hotels", result["skipped"])]
    sample_text = f"{result['reviews']:,} reviews by {result['users']:,} users"
    if result["reviews"] < result["all_reviews"]:
        sample_text += f", the most active ones among the authors of {result['all_reviews']:,} reviews"
    protocol_text = (
        f"Five random folds of {sample_text}; mean and standard deviation over the folds. Precision ranks the hotels "
        "of the place that the user went to. Most went to one hotel there, so it rarely exceeds 0.2. The paper's "
        "equations rank by predicted rating, as MF and HFT do."
    )
    table = [["method", "features", "RMSE", "precision@5"]]
    for row in result["figures"]:
        table.append(
            [
                row["method"],
                str(row["features"] or ""),
                _format_mean_and_deviation(row[RMSE]),
                _format_mean_and_deviation(row[PRECISION]),
            ]
        )
    tuning_text = f"Chosen with {result['usual_features']} features, on a sixth of the reviews that is in no test fold."
    settings_rows = [
        [name, ", ".join(f"{setting} {value:g}" for setting, value in settings.items())]
        for name, settings in result["settings"].items()
        if settings
    ]
    return [
        Section(
            "Hotels: ratings and rankings", protocol_text, table, _plot_metrics_by_feature_count(result["figures"])
        ),
        *([_build_overlap_section(result["overlap"])] if result["overlap"] else []),
        Section("Hotels: settings", tuning_text, [["method", "settings"], *settings_rows]),
    ]


def _format_mean_and_deviation(fold_values: list[float]) -> str:
    return (
        f"{np.mean(fold_values):.4f} ± {np.std(fold_values, ddof=min(1, len(fold_values) - 1)):.4f}"
        if fold_values
        else ""
    )


def _plot_metrics_by_feature_count(rows: list[dict[str, Any]]) -> Figure:
    """The paper's figure 3. A method without latent features is a dashed horizontal line."""
    rows_by_method = defaultdict(list)
    for row in rows:
        rows_by_method[row["method"]].append(row)
    feature_counts = sorted({row["features"] for row in rows if row["features"]})
    figure, lines = Figure(figsize=(10, 4), layout="constrained"), {}
    for axes, (name, title) in zip(figure.subplots(1, 2), _METRIC_LABELS.items(), strict=True):
        for color_index, (method, method_rows) in enumerate(rows_by_method.items()):
            means = [np.mean(row[name]) for row in method_rows if row[name]]
            if means and method_rows[0]["features"]:
                width = 2.5 if method == GLOHOREC else 1.2
                (lines[method],) = axes.plot(feature_counts, means, f"C{color_index}o-", linewidth=width, markersize=4)
            elif means:
                lines[method] = axes.axhline(means[0], color=f"C{color_index}", linestyle="--", linewidth=1)
        axes.set(title=title, xlabel="features", xscale="log")
        axes.set_xticks(feature_counts, map(str, feature_counts))
        axes.minorticks_off()
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    return figure


def _build_overlap_section(rows: list[dict[str, Any]]) -> Section:
    """The paper's figure 2."""
    text = (
        "Each pair is a user and a hotel of a place that they went on to visit. Overlap is how many of their top "
        "three topics they share. Similarity is the cosine of their BPR-MF vectors, which use no text. "
        "Lift is how often such a hotel was chosen, relative to what popularity predicts."
    )
    table = [["shared features", "pairs", "similarity", "chosen", "lift"]]
    table += [
        [
            str(row["overlap"]),
            f"{row['pairs']:,}",
            f"{row['similarity']:.4f}",
            f"{row['chosen']:,}",
            f"{row['lift']:.2f}",
        ]
        for row in rows
    ]
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("similarity", "lift"), strict=True):
        axes.bar([str(row["overlap"]) for row in rows], [row[name] for row in rows])
        axes.set(title=name, xlabel="shared features")
    return Section("Hotels: similarity and feature overlap", text, table, figure)
