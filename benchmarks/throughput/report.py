"""Derives the headline ratios, the sizing estimate and the plot from the measurements."""

import math
from pathlib import Path

from benchmarks.throughput.peers import PEERS
from benchmarks.throughput.systems import SYSTEMS

_SYSTEM_LABELS = {
    "faust": "textbook Faust",
    "quix": "Quix Streams",
    "kafka_streams": "Kafka Streams",
    "tripcast": "Tripcast",
}
_COLOURS = {"faust": "#999999", "quix": "#e69f00", "kafka_streams": "#009e73", "tripcast": "#0072b2"}
_CASE_LABELS = {
    "small": "10,000 items",
    "skewed": "10,000 items,\nskewed users",
    "large": "270,000 items",
    "data": "given data",
}
SIZING_USER_COUNT = 100_000_000


def compute_headline_ratios(results: dict) -> dict[str, float]:
    """Ratios of events per second, and of events per CPU second, which is less sensitive to other load."""
    ratios = {}
    for case, suffix in (("small", ""), ("large", "_large"), ("skewed", "_skewed"), ("data", "_data")):
        runs = results.get(case, {})
        for baseline in PEERS:
            if baseline in runs and "tripcast" in runs:
                tripcast_run, baseline_run = runs["tripcast"], runs[baseline]
                ratios[f"vs_{baseline}{suffix}"] = round(tripcast_run["events_per_s"] / baseline_run["events_per_s"], 2)
                ratios[f"vs_{baseline}{suffix}_by_cpu"] = round(
                    baseline_run["cpu_us_per_event"] / tripcast_run["cpu_us_per_event"], 2
                )
        if "recall" in runs.get("tripcast", {}):
            ratios[f"recall{suffix}"] = runs["tripcast"]["recall"]
    for point in results.get("delay", {}).get("tripcast", []):
        if point["load"] == 0.5:
            ratios["p99_ms"] = point["p99_ms"]
    for part, name in (("swap", "swap_p99_ratio"), ("swap_large", "swap_p99_ratio_large")):
        if swap := results.get(part):
            ratios[name] = swap["p99_ratio"]
    if runs := results.get("sources"):
        for name in sorted(runs.keys() - {"native"}):
            ratios[f"{name}_vs_native"] = round(runs[name]["events_per_s"] / runs["native"]["events_per_s"], 2)
            ratios[f"{name}_vs_native_by_cpu"] = round(
                runs["native"]["cpu_us_per_event"] / runs[name]["cpu_us_per_event"], 2
            )
    return ratios


def format_sizing_estimate(run: dict) -> list[str]:
    lines = [f"Estimate for {SIZING_USER_COUNT:,} users, with workers at half their capacity:"]
    disk_gb = run["disk_bytes_per_user"] * SIZING_USER_COUNT / 1e9
    for rate in (10_000, 50_000, 200_000):
        worker_count = math.ceil(2 * rate / run["events_per_s"])
        table_gb = disk_gb / worker_count
        lines.append(
            f"  {rate:>7,} events/s: {worker_count:3} workers of one core, each with {table_gb:.1f} GB of table"
        )
    return lines


def plot_results(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(12, 4.5), layout="constrained")
    throughput_axes, delay_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    cases = [case for case in _CASE_LABELS if case in results]
    for system_index, system in enumerate(SYSTEMS):
        rates = [results[case].get(system, {}).get("events_per_s", math.nan) for case in cases]
        style = {"color": _COLOURS[system], "label": _SYSTEM_LABELS[system]}
        throughput_axes.bar_label(
            throughput_axes.bar(
                [index + (system_index - 1.5) * 0.22 for index in range(len(cases))], rates, 0.2, **style
            ),
            fmt="{:,.0f}",
            fontsize="small",
            rotation=90,
            padding=3,
        )
        if points := results.get("delay", {}).get(system):
            event_rates = [point["rate"] for point in points]
            delay_axes.plot(
                event_rates,
                [point["p99_ms"] for point in points],
                "o-",
                color=style["color"],
            )
            delay_axes.plot(
                event_rates,
                [point["p50_ms"] for point in points],
                "x:",
                color=style["color"],
            )
    throughput_axes.set(title="Throughput on one core", ylabel="events per second")
    throughput_axes.margins(y=0.15)
    throughput_axes.set_xticks(range(len(cases)), [_CASE_LABELS[case] for case in cases])
    delay_axes.set(
        title="From event to list, 10,000 items",
        xlabel="events per second",
        ylabel="ms: p99 (solid) and p50 (dotted)",
        xscale="log",
        yscale="log",
    )
    for axis in (delay_axes.xaxis, delay_axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:,.0f}")
        axis.set_minor_formatter("")
    for axes in (throughput_axes, delay_axes):
        axes.spines[["top", "right"]].set_visible(False)
    handles = [Patch(color=_COLOURS[system], label=_SYSTEM_LABELS[system]) for system in SYSTEMS]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(SYSTEMS), frameon=False)
    figure.savefig(path, dpi=110)
