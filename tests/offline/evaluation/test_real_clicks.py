"""Active users of the Fliggy extract, who mostly return to their own items."""

import pytest

from model.settings import Rules
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation.plan import EvaluationPlan
from offline.evaluation.travel import evaluate_travel
from offline.settings import TrainingSettings
from tests.support.cli import run_tripcast


@pytest.mark.slow
def test_active_users_get_lists_as_good_as_their_own_history(shared_data, tmp_path):
    run_tripcast("import", "fliggy", shared_data / "formats" / "fliggy_extract.csv.gz", "--data", tmp_path)
    plan = EvaluationPlan(("tripcast", "own-trips"))
    results = evaluate_travel(
        ShardedLog.from_log(EventLog.from_directory(tmp_path)), plan, TrainingSettings(), Rules(), print
    )
    assert results.methods["own-trips"].figures["open"]["active"].ndcg_difference.low <= 0
