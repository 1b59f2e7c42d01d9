"""`tripcast worker`."""

import ctypes
import dataclasses
import gc
import logging
import os
import platform
import sys
from pathlib import Path
from typing import Annotated

import typer

from tripcast.commands import Broker, Config, Models

app = typer.Typer()

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

State = Annotated[Path | None, typer.Option(help="This worker's own state directory.", show_default=False)]
Port = Annotated[int | None, typer.Option(help="HTTP port. If unset, the first free from 8750.", show_default=False)]


@app.command()
def worker(
    broker: Broker = None, models: Models = None, state: State = None, port: Port = None, config: Config = None
) -> None:
    """Read events from Kafka and publish lists, until stopped. Start more workers to share the load."""
    # A worker uses one core. More BLAS threads would only spin, and their number is fixed when NumPy is imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    import asyncio

    from tripcast.settings import load_settings

    settings = load_settings(config, broker=broker, models=models, state=state, http={"port": port})

    from streams.worker.app import WorkerConfig, run_worker

    # This has no effect if JSON logs are enabled, because the root logger then has a handler.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("streams").setLevel(logging.INFO)
    # Both Kafka clients log every retry of an outage, which the worker reports once. kafka-python must still create
    # its warnings, because `streams.kafka.clients` takes the cause of a failed connection from them.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    logging.getLogger("kafka").setLevel(logging.WARNING)
    logging.getLogger("kafka").propagate = False
    _tune_process()
    fields = dataclasses.fields(WorkerConfig)
    worker_config = WorkerConfig(**{field.name: getattr(settings, field.name) for field in fields})
    # Not uvloop: it raises RuntimeError on a connection that has just closed, which aiokafka does not survive.
    asyncio.run(run_worker(worker_config))


def _tune_process() -> None:
    # Reference counting frees a batch's objects, and a collection that traversed every module would be a latency spike.
    gc.set_threshold(100_000)
    gc.freeze()
    sys.setswitchinterval(0.0002)  # while a thread loads a model, a batch waits this long for the GIL, many times
    if platform.libc_ver()[0] == "glibc":  # it would return each batch's buffers to the OS, causing page faults
        for option, size in ((M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 64 << 20)):
            ctypes.CDLL(None).mallopt(option, size)
