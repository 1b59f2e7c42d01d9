"""Times GloHoRec's full fit against Cornac's HFT, in one run, on the same reviews, with one thread each.

    python benchmarks/hotel_fit.py DATA_DIR

Each user's last review is held out. GloHoRec's time includes tokenising; HFT's excludes text preprocessing. HFT
runs twice: with Cornac's defaults, and with the early stopping that tuning on validation data selects.
The last line is JSON.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

from offline.data.event_log import EventLog
from offline.evaluation.hotels.experiments import sample_most_active_users, tune_settings
from offline.evaluation.hotels.held_out import hold_out_last
from offline.evaluation.hotels.methods import (
    HFT_VOCABULARY_SIZE,
    METHODS,
    RMSE,
    FittedModel,
    build_cornac_dataset,
    fit_hft,
    wrap_glohorec,
)
from offline.training.glohorec.corpus import MAX_VOCABULARY_SIZE, Corpus
from offline.training.glohorec.fitting import fit_glohorec

HFT_FEATURE_COUNT = 10  # Cornac's default


@threadpool_limits.wrap(1)
def compare_fits(log: EventLog, max_reviews: int | None) -> dict[str, float]:
    split = hold_out_last(
        Corpus.from_reviews(sample_most_active_users(log.reviews, max_reviews or len(log.reviews)), log.catalogue)
    )
    train, results = split.train, {"reviews": float(len(split.train))}

    def measure_fit(name: str, fit_model: Callable[[], FittedModel]) -> None:
        start_time = time.process_time()
        model = fit_model()
        results[f"{name}_s"] = round(time.process_time() - start_time, 2)
        results[f"{name}_rmse"] = round(split.compute_metrics(model._replace(score_hotels=None))[RMSE], 4)
        print(f"{name}: {results[f'{name}_s']} CPU seconds, RMSE {results[f'{name}_rmse']}", flush=True)

    fit_glohorec(train.reviews[:100], log.catalogue)  # loads the compiled kernels, which a retrain has loaded anyway
    measure_fit("glohorec", lambda: wrap_glohorec(fit_glohorec(train.reviews, log.catalogue), train))
    settings = tune_settings(METHODS["HFT"], hold_out_last(train), HFT_FEATURE_COUNT)
    small_vocabulary_dataset = build_cornac_dataset(train, HFT_VOCABULARY_SIZE)
    full_vocabulary_dataset = build_cornac_dataset(train, MAX_VOCABULARY_SIZE)
    measure_fit("hft_early", lambda: fit_hft(small_vocabulary_dataset, HFT_FEATURE_COUNT, 0, **settings))
    measure_fit("hft", lambda: fit_hft(full_vocabulary_dataset, HFT_FEATURE_COUNT, 0))
    return results | {
        f"vs_{name}": round(results[f"{name}_s"] / results["glohorec_s"], 1) for name in ("hft", "hft_early")
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a data directory with reviews that have text")
    parser.add_argument("--max-reviews", type=int, help="use only this many, from the most active users")
    arguments = parser.parse_args()
    print(json.dumps(compare_fits(EventLog.from_directory(arguments.data), arguments.max_reviews)))
