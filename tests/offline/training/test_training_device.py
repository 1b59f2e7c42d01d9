"""Training must finish in any state of the GPU."""

import numpy as np
import pytest
import torch

from model.errors import UserError
from model.records.record_types import Travel
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.training.pipeline import train_model


@pytest.fixture(scope="module")
def small_log():
    """Large enough to train the scorer too."""
    return EventLog.from_records(
        [Travel(f"u{index % 90}", f"item{index % 7}", 1_700_000_000 + 3_600 * index) for index in range(400)]
    )


@pytest.fixture
def broken_gpu(monkeypatch):
    """torch sees a GPU, and every use of it raises."""

    def raise_cuda_error(*_):
        raise RuntimeError("CUDA error: all CUDA-capable devices are busy or unavailable\nmore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", raise_cuda_error)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", raise_cuda_error)


@pytest.mark.slow
def test_training_does_not_use_a_gpu_by_default(small_log, broken_gpu, capsys):
    assert "open_ndcg" in train_model(small_log, TrainingSettings(epochs=1)).manifest.validation
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("device", ["cuda", "meta"])
@pytest.mark.slow
def test_training_restarts_on_the_cpu_when_the_device_fails(small_log, broken_gpu, capsys, device):
    """`cuda` fails while the network is built, and `meta`, which holds no data, later."""
    settings = TrainingSettings(epochs=1, ranking="lhrm")
    expected = train_model(small_log, settings)
    bundle = train_model(small_log, settings.model_copy(update={"device": device}))
    assert np.array_equal(bundle.item_vectors, expected.item_vectors)
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith(f"warning: training on device '{device}' failed, so it restarts on the CPU: ")


def test_a_misspelt_device_is_an_error(small_log):
    with pytest.raises(UserError, match="training.device 'cdua' is not a torch device"):
        train_model(small_log, TrainingSettings(device="cdua"))
