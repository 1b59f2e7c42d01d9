"""Run by a worker-only environment, in a directory that holds `data` and `models`. Fails unless it publishes a list."""

import importlib
import importlib.util
import json
import pkgutil
import subprocess
import sys

import streams
from streams.local_broker.embedded import run_embedded_broker
from streams.settings import TopicSettings

TIMEOUT_S = 300  # the worker's first start compiles the kernels

for name in ("deltalake", "scipy", "sklearn", "tomotopy", "torch"):
    assert importlib.util.find_spec(name) is None, f"{name} is installed"
for module in pkgutil.walk_packages(streams.__path__, "streams."):
    importlib.import_module(module.name)

with run_embedded_broker(TopicSettings()) as broker:

    def build_command(*arguments: str) -> list[str]:
        return [sys.executable, "-m", "tripcast", *arguments, "--broker", broker]

    subprocess.run(build_command("replay", "--data", "data"), check=True)
    with subprocess.Popen(build_command("worker", "--models", "models", "--state", "state", "--port", "0")) as worker:
        try:
            line = subprocess.check_output(build_command("tail", "--from-start", "--limit", "1"), timeout=TIMEOUT_S)
        finally:
            worker.terminate()
    assert json.loads(line)["items"], "the published list is empty"
