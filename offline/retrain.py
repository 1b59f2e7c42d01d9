"""`python offline/retrain.py ...` is `tripcast retrain ...`, for schedulers that want a script."""

import os
import sys

if __name__ == "__main__":
    # The command uses both Kafka and training, and the import contracts forbid `offline` to import it or Kafka.
    os.execv(sys.executable, [sys.executable, "-m", "tripcast", "retrain", *sys.argv[1:]])
