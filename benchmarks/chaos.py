"""Three workers on three Kafka brokers under seeded faults; then rows, lists and catalogues are checked offline.

    python benchmarks/chaos.py --seed 1
    python benchmarks/chaos.py --seed 1 --without guard     # must fail; so must `delivery`

The last line is JSON. The exit code is 1 unless `wrong_rows`, `stale_lists`, `withdrawn_offered` and
`deleted_present` are all 0.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.support.chaos import CHECKS, run_chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--models", type=Path, help="a models directory, to skip training a small model")
    parser.add_argument("--without", choices=("guard", "delivery"), help="disable this safeguard")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the logs and data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        result = run_chaos(
            arguments.keep or Path(temporary_directory),
            arguments.seed,
            arguments.events,
            arguments.faults,
            arguments.models,
            arguments.without,
        )
    print(json.dumps(result))
    sys.exit(any(result[check] for check in CHECKS))


if __name__ == "__main__":
    main()
