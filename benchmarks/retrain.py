"""The time and memory of `tripcast retrain` on made-up events, with one user per 100 events.

    python benchmarks/retrain.py --events 100000000 [--jobs 1] [--keep DIR]

The last line is JSON with `events`, `seconds` and `peak_gb`, the peak of the memory summed over all processes.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.timing import run_in_subprocess, run_with_output
from offline.synthetic.large import TASTE_COUNT, generate_large_dataset

EVENTS_PER_USER, EVENTS_PER_ITEM, MAX_ITEM_COUNT = 100, 37, 270_000
TOTALS_MARKER = "seconds in tasks: "


def parse_stage_seconds(output: str) -> dict[str, float]:
    totals = output.rpartition(TOTALS_MARKER)[2].partition("\n")[0]
    return {name: float(seconds) for name, _, seconds in (entry.rpartition(" ") for entry in totals.split("; "))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--jobs", type=int, help="local processes; by default, retrain chooses")
    parser.add_argument("--keep", type=Path, help="keep the data, the model and the output here, and reuse the data")
    arguments = parser.parse_args()
    event_count = arguments.events
    user_count = max(event_count // EVENTS_PER_USER, TASTE_COUNT)
    item_count = min(max(event_count // EVENTS_PER_ITEM, TASTE_COUNT), MAX_ITEM_COUNT)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.keep or Path(temporary_directory)) / f"{event_count}-events"
        if not (directory / "data").exists():
            run_in_subprocess(generate_large_dataset, directory / "data", user_count, item_count, event_count)
        options = ["--jobs", arguments.jobs] if arguments.jobs else []
        usage, output = run_with_output(
            "retrain", "--data", directory / "data", "--models", directory / "models", *options
        )
        (directory / "output.txt").write_text(output)
    seconds_by_stage = parse_stage_seconds(output)
    for name, seconds in seconds_by_stage.items():
        print(f"{name:50} {seconds:8.1f} s {seconds / sum(seconds_by_stage.values()):4.0%}")
    sizes = {"events": event_count, "users": user_count, "items": item_count}
    print(json.dumps(sizes | {"seconds": usage.seconds, "peak_gb": round(usage.peak_mb * 2**20 / 1e9, 2)}))


if __name__ == "__main__":
    main()
