"""Trains LHRM with Ray Train, which starts the workers' process group and restarts it if a node is lost."""

import tempfile
from typing import Any

from offline.data.normalization.read_statistics import print_warning
from offline.execution.results import OutputWriter
from offline.execution.runner import Task
from offline.settings import TrainingSettings
from offline.training.device import parse_device
from offline.training.lhrm.trainer import FittedLhrm, fit_lhrm

MAX_RESTARTS = 5


def fit_lhrm_on_ray(
    inputs: tuple[Any, ...], settings: TrainingSettings, max_workers: int, writer: OutputWriter
) -> FittedLhrm:
    """`inputs` are the arguments of `fit_lhrm` before `settings`, as handles, which each worker loads."""
    import ray
    from ray import train
    from ray.train.torch import TorchTrainer

    uses_gpu = parse_device(settings.device).type == "cuda"
    if uses_gpu and not ray.cluster_resources().get("GPU"):  # Ray Train would wait for one indefinitely
        print_warning(f"training.device is {settings.device!r}, but the Ray cluster has no GPU, so LHRM uses CPUs")
        uses_gpu = False
    # With a range, training goes on with the workers that the remaining nodes can hold.
    worker_counts: Any = (1, max_workers) if max_workers > 1 else 1
    with tempfile.TemporaryDirectory() as storage_path:  # Ray Train's own records, which nothing reads
        TorchTrainer(
            _train_on_worker,
            train_loop_config={"inputs": inputs, "settings": settings, "writer": writer},
            scaling_config=train.ScalingConfig(num_workers=worker_counts, use_gpu=uses_gpu),
            run_config=train.RunConfig(storage_path=storage_path, failure_config=train.FailureConfig(MAX_RESTARTS)),
        ).fit()
    return writer.get_checkpoint(0).load_value()


def _train_on_worker(config: dict[str, Any]) -> None:
    from ray.train import get_context
    from ray.train.torch import get_device

    settings = config["settings"].model_copy(update={"device": str(get_device())})
    fitted = Task(fit_lhrm, (*config["inputs"], settings), None).compute_value()
    if get_context().get_world_rank() == 0:
        config["writer"].store_value(0, fitted)
