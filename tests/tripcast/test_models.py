import re
from dataclasses import replace

import msgspec
import pytest

from model.artifacts.manifest import MANIFEST_FILE
from model.artifacts.registry import ModelPointer, Registry
from model.errors import UserError
from offline.evaluation.labelled_requests import compute_split_time
from tests.support.cli import run_tripcast


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


@pytest.fixture
def run_models(registry):
    return lambda *arguments: run_tripcast("models", *arguments, "--models", registry.directory).stdout


def test_an_operator_promotes_challenges_rolls_back_and_prunes(registry, run_models, bundle):
    challenger, first, second = (registry.add_bundle(bundle) for _ in range(3))
    run_models("promote", first)
    run_models("promote", second)
    run_models("challenge", challenger, "--share", 0.25)
    listing = run_models("list").splitlines()
    assert [line.split()[0] for line in listing[1:]] == [second, first, challenger]
    assert " live " in listing[1] and "challenger for 25%" in listing[3] and "open_ndcg=" in listing[2]
    assert run_models("prune", "--keep", 1) == "deleted nothing\n"
    run_models("end-challenge")
    assert run_models("rollback") == f"{first} is live\n"
    assert run_models("prune", "--keep", 1) == f"deleted {challenger}\n"
    assert registry.read_pointer() == ModelPointer(live=first)


def test_a_damaged_model_is_listed_with_its_error(registry, run_models, bundle):
    (registry.get_bundle_directory(registry.add_bundle(bundle)) / MANIFEST_FILE).write_text("[red]{")
    assert "no readable manifest.json" in run_models("list")


@pytest.mark.slow
def test_two_models_are_compared_only_on_cases_unseen_by_both(registry, run_models, bundle, log, world_dir):
    def store_bundle(model, share):
        manifest = msgspec.structs.replace(model.manifest, trained_until=compute_split_time(log, share))
        return registry.add_bundle(replace(model, manifest=manifest))

    registry.promote_version(store_bundle(bundle, 0.5))
    table = run_models("compare", store_bundle(bundle.with_lhrm_only(), 0.98), "--data", world_dir)
    case_count, new_ndcg, old_ndcg, difference = re.search(r"trips +(\d+) +(\S+) +(\S+) +(\S+) \[", table).groups()
    assert int(case_count) == (log.travel_events.ts > compute_split_time(log, 0.98)).sum()
    assert float(new_ndcg) - float(old_ndcg) == pytest.approx(float(difference), abs=2e-4) and new_ndcg != old_ndcg
    with pytest.raises(UserError, match="no travel event or dated review after"):
        run_models("compare", registry.add_bundle(bundle), "--data", world_dir)


def test_a_mistyped_directory_is_named_and_not_created(tmp_path):
    with pytest.raises(UserError, match="there is no models directory"):
        run_tripcast("models", "rollback", "--models", tmp_path / "modles")
    assert not any(tmp_path.iterdir())
