"""`/v1/models` reports what the worker serves, whatever the pointer file says."""

import shutil

import msgspec
import pytest

from model.artifacts.registry import POINTER_FILE, ModelPointer, Registry
from streams.web.backend import ModelStatus
from tests.streams.web.calls import send_request

OLD, NEW, MISSING = "20250101-000000-aaaaaa", "20250102-000000-bbbbbb", "20250103-000000-cccccc"
CAUSE = "items.ann does not match its checksum"
AB_TEST_POINTER = ModelPointer(OLD, NEW, 0.25)


@pytest.fixture
def get_reports(start_memory_server, models_dir, bundle, tmp_path):
    url, backend = start_memory_server()
    backend.models_directory = tmp_path
    for version in (OLD, NEW):
        shutil.copytree(Registry(models_dir).get_bundle_directory(bundle.version), tmp_path / version)

    def get_reports(stored, served, load_error):
        (tmp_path / POINTER_FILE).write_bytes(msgspec.json.encode(stored))
        backend.model_status = ModelStatus(served, load_error)
        assert send_request(url, "/v1/workers").json[0]["model_problem"] == load_error
        reports = send_request(url, "/v1/models").json
        return {report["version"]: (report["role"], report["share"], report["problem"]) for report in reports}

    return get_reports


@pytest.mark.parametrize(
    ("stored", "served", "load_error", "expected_old", "expected_new"),
    [
        (ModelPointer(NEW), ModelPointer(NEW), None, ("stored", 0, None), ("live", 1, None)),
        (AB_TEST_POINTER, AB_TEST_POINTER, None, ("live", 0.75, None), ("challenger", 0.25, None)),
        (ModelPointer(NEW), ModelPointer(OLD), None, ("live", 1, None), ("loading", 0, None)),
        (ModelPointer(NEW), ModelPointer(OLD), CAUSE, ("live", 1, None), ("refused", 0, CAUSE)),
        (AB_TEST_POINTER, ModelPointer(OLD), CAUSE, ("live", 1, None), ("refused", 0, CAUSE)),
        (ModelPointer(NEW), ModelPointer(), CAUSE, ("stored", 0, None), ("refused", 0, CAUSE)),
        (
            "not a pointer",
            ModelPointer(OLD),
            "live.json is damaged",
            ("live", 1, "live.json is damaged"),
            ("stored", 0, None),
        ),
    ],
    ids=["live", "challenger", "loading", "refused live", "refused challenger", "none served", "damaged pointer"],
)
def test_roles_are_those_that_the_worker_serves(get_reports, stored, served, load_error, expected_old, expected_new):
    assert get_reports(stored, served, load_error) == {NEW: expected_new, OLD: expected_old}


def test_served_and_refused_models_are_listed_without_their_directories(get_reports, tmp_path):
    shutil.rmtree(tmp_path / OLD)
    reports = get_reports(ModelPointer(MISSING), ModelPointer(OLD), CAUSE)
    assert list(reports) == [MISSING, NEW, OLD]
    assert reports[MISSING] == ("refused", 0, CAUSE)
    assert reports[OLD][:2] == ("live", 1)
    assert "no model" in reports[OLD][2]
