"""An A/B test from `models challenge` to `models arms`, on Apache Kafka."""

import re
import shutil
import time

from model.artifacts.registry import Registry, is_in_challenger_arm
from model.records.record_types import Request, Travel
from tests.fixtures.brokers import run_command
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support.audit import read_recommendations


def test_the_report_shows_the_clicks_that_followed_each_arms_lists(
    cluster, topics, start_worker, models_dir, bundle, tmp_path
):
    registry, archive_directory = Registry(shutil.copytree(models_dir, tmp_path / "models")), tmp_path / "archive"
    challenger = registry.add_bundle(bundle.with_lhrm_only())
    run_command(cluster, topics, "models", "challenge", challenger, "--share", 0.5, "--models", registry.directory)
    worker = start_worker(models=registry.directory).wait_until_ready()
    users = [f"visitor{index}" for index in range(60)]
    send_records(cluster, topics, [Request(user) for user in users])
    wait_until_committed(cluster, topics, worker)

    lists = {user: responses[-1] for user, responses in read_recommendations(cluster, topics, "responses").items()}
    challenger_users = [user for user in users if is_in_challenger_arm(user, registry.read_pointer())]
    assert {user for user in users if lists[user].model == challenger} == set(challenger_users)
    now = time.time()
    clicked_ids = {user: lists[user].items[0].item_id if user in challenger_users else "unlisted" for user in users}
    send_records(cluster, topics, [Travel(user, item_id, now) for user, item_id in clicked_ids.items()])
    wait_until_committed(cluster, topics, worker)

    run_command(cluster, topics, "archive", "--data", archive_directory)
    report = run_command(
        cluster, topics, "models", "arms", "--data", archive_directory, "--models", registry.directory
    ).stdout
    assert re.search(rf"\nusers +{len(users) - len(challenger_users)} +{len(challenger_users)} ", report)
    assert re.search(r"clicked a listed item +0\.0000 \[.*\] +1\.0000 \[.*\] +\+1\.0000", report)
    assert re.search(r"any travel event +1\.0000 \[.*\] +1\.0000 \[.*\] +\+0\.0000", report)
