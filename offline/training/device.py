"""The torch device of training, and the fallback to the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from model.errors import UserError
from offline.data.normalization.read_statistics import print_warning
from offline.settings import TrainingSettings


def parse_device(name: str) -> torch.device:
    try:
        return torch.device(name or "cpu")
    except RuntimeError:
        raise UserError(f"training.device {name!r} is not a torch device, such as cpu, cuda or cuda:1") from None


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Weight decay drives unused weights into denormal numbers, on which a CPU is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def run_with_cpu_fallback[Result](fit: Callable[[TrainingSettings], Result], settings: TrainingSettings) -> Result:
    """Call `fit`. If it fails on an accelerator, at any point, call it again from the start on the CPU."""
    if parse_device(settings.device).type == "cpu":
        return fit(settings)
    try:
        return fit(settings)
    except Exception as error:  # the type depends on the backend and the build; a bug will recur on the CPU
        cause = str(error).strip().partition("\n")[0]
        print_warning(f"training on device {settings.device!r} failed, so it restarts on the CPU: {cause}")
    return fit(settings.model_copy(update={"device": "cpu"}))
