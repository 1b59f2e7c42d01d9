"""The alert rules, the dashboard, the chart's probes and the JSON logs, against a worker with the chart's settings."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from streams.local_broker.local_kafka import find_free_ports
from tests.deploy.chart import DEPLOY_DIRECTORY, TOKEN, build_environment, get_container, render_chart, run_program
from tests.fixtures.brokers import make_unique_topics, wait_until
from tests.streams.web.calls import send_request

RULES_FILE = DEPLOY_DIRECTORY / "prometheus" / "alerts.yml"
RULE_TESTS_FILE = RULES_FILE.with_name("alerts.test.yml")
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((DEPLOY_DIRECTORY / "grafana" / "dashboard.json").read_text())
DASHBOARD_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
TARGET_LABELS = {"job": "tripcast", "instance": "worker-0", "namespace": "travel"}  # added by Prometheus
USER_ID = "a-private-user-id"


def find_unmatched_selectors(query, samples):
    """The selectors in `query` that name a metric or label that `samples` lack, or whose matchers exclude them all."""
    unmatched_selectors = []
    for selector in re.finditer(r"\b((?:tripcast|process)\w*)(\{.*?\})?", query):
        matchers = re.findall(r'(\w+)=~?"(.*?)"', (selector[2] or "").replace("$namespace", ".*"))
        label_sets = [sample.labels | TARGET_LABELS for sample in samples if sample.name == selector[1]]
        is_label_value = query[: selector.start()].endswith('"')
        if not is_label_value and not any(
            all(re.fullmatch(pattern, labels.get(name, "")) for name, pattern in matchers) for labels in label_sets
        ):
            unmatched_selectors.append(selector[0])
    return unmatched_selectors


def test_promtool_accepts_the_rules_and_their_tests_pass():
    for arguments in (("check", "rules", RULES_FILE), ("test", "rules", RULE_TESTS_FILE)):
        result = run_program("promtool", *arguments)
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_documented_and_is_tested_firing_and_not_firing():
    alert_names = {rule["alert"] for rule in RULES}
    cases = [case for test in yaml.safe_load(RULE_TESTS_FILE.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alert_names
    assert {case["alertname"] for case in cases if "exp_alerts" not in case} == alert_names
    page = (DEPLOY_DIRECTORY.parent / "docs" / "operations.md").read_text()
    assert set(re.findall(r"`(Tripcast[A-Z]\w+)`", page)) == alert_names


def test_the_dashboard_queries_are_valid_promql(tmp_path):
    rules = [
        {"record": f"query_{index}", "expr": query.replace("$__rate_interval", "5m")}
        for index, query in enumerate(DASHBOARD_QUERIES)
    ]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    result = run_program("promtool", "check", "rules", tmp_path / "rules.yml")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def worker_run(cluster, models_dir, tmp_path_factory):
    """Runs the chart's worker command natively, from start to SIGTERM, and returns what was observed."""
    directory, (port,) = tmp_path_factory.mktemp("pod"), find_free_ports(1)
    config = f'[topics]\nprefix = "{make_unique_topics().prefix}"\npartitions = 1\n[http]\nmax_requests_per_second = 1'
    resources = render_chart({"broker": cluster.broker, "config": config, "podMonitor.enabled": True})
    container, environment = get_container(resources, "worker"), build_environment(resources, "worker", directory)
    del environment["NUMBA_CACHE_DIR"]  # compiling the kernels again would take minutes
    environment |= {
        "PATH": str(Path(sys.executable).parent),
        "TRIPCAST_MODELS": str(models_dir),
        "TRIPCAST_STATE": f"{directory}{environment['TRIPCAST_STATE']}",
        "TRIPCAST_HTTP__HOST": "127.0.0.1",
        "TRIPCAST_HTTP__PORT": str(port),
    }
    url, headers, log_file = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {TOKEN}"}, directory / "log"
    probe_paths = {name: probe["httpGet"]["path"] for name, probe in container.items() if name.endswith("Probe")}
    (endpoint,) = resources["PodMonitor", "tripcast-worker"]["spec"]["podMetricsEndpoints"]

    def is_ready():
        assert process.poll() is None, log_file.read_text()
        return "listening on" in log_file.read_text() and send_request(url, probe_paths["readinessProbe"]).status == 200

    with log_file.open("w") as output:
        process = subprocess.Popen(container["command"], env=os.environ | environment, stdout=output, stderr=output)
    try:
        wait_until(is_ready)
        list_path = f"/v1/users/{USER_ID}/recommendations?near=48.856613,2.35,50"
        assert send_request(url, list_path, headers=headers).status == 200
        wait_until(lambda: send_request(url, "/v1/items", headers=headers).status == 429)
        observations = {
            "probe_statuses": {name: send_request(url, path).status for name, path in probe_paths.items()},
            "metrics": send_request(url, endpoint["path"], headers=headers).body.decode(),
        }
        process.terminate()
        return observations | {"exit_code": process.wait(60), "log": log_file.read_text()}
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def samples(worker_run):
    return [sample for family in text_string_to_metric_families(worker_run["metrics"]) for sample in family.samples]


def test_the_probes_succeed_without_a_token_and_sigterm_stops_the_worker_cleanly(worker_run):
    assert worker_run["probe_statuses"] == {"startupProbe": 200, "livenessProbe": 200, "readinessProbe": 200}
    assert worker_run["exit_code"] == 0


def test_every_selector_in_the_alerts_and_the_dashboard_matches_a_series_of_the_worker(samples):
    variable_queries = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    queries = [*DASHBOARD_QUERIES, *variable_queries, *(rule["expr"] for rule in RULES)]
    assert [selector for query in queries for selector in find_unmatched_selectors(query, samples)] == []


def test_a_wrong_metric_name_or_label_is_detected(samples):
    wrong_selectors = ["tripcast_events", 'tripcast_lag{topic="a"}', 'tripcast_model_age_seconds{role="active"}']
    assert find_unmatched_selectors(" + ".join(["tripcast_lag", *wrong_selectors]), samples) == wrong_selectors


def test_promtool_accepts_the_exposed_metrics(worker_run):
    result = run_program("promtool", "check", "metrics", input=worker_run["metrics"])
    assert result.returncode == 0, result.stderr


def test_the_worker_logs_only_json_with_no_token_or_user_data(worker_run):
    records = [json.loads(line) for line in worker_run["log"].splitlines()]
    assert {"serving", "assigned", "stopped"} <= {record["message"].split()[0] for record in records}
    for private_text in (TOKEN, USER_ID, "48.85"):
        assert private_text not in worker_run["log"]
    assert USER_ID not in worker_run["metrics"]
