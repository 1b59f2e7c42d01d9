"""The Helm chart's rendered output agrees with the product's settings, commands and exit codes."""

import os
import re
from unittest.mock import patch

import pytest
import typer
import yaml
from pydantic import BaseModel, SecretStr

from streams.settings import WorkerSettings
from tests.deploy.chart import (
    DEPLOY_DIRECTORY,
    REQUIRED_VALUES,
    SECRETS,
    TOKEN,
    build_environment,
    get_container,
    get_pod,
    render_chart,
    run_helm,
)
from tripcast.cli import app
from tripcast.commands.retrain import EXIT_BUSY, EXIT_REFUSED
from tripcast.settings import Settings, load_settings

COMPONENTS = ("worker", "nightly")
CONFIG = """
categories = [7, "007"]
[kafka]
sasl_mechanism = "PLAIN"
username = "{{ .Release.Name }} $(HOME)"
[worker]
session_timeout_s = 44.5
[placements.email]
filter = {field = "departs", lt = 2027-03-01}
"""
ALL_VALUES = {
    "models": "/shared/models",
    "data": "/shared/data",
    "sharedClaim": "files",
    "config": CONFIG,
    "env": [{"name": "TRIPCAST_KAFKA__PASSWORD", "valueFrom": {"secretKeyRef": {"name": "kafka", "key": "password"}}}],
    "volumes": [{"name": "certificates", "secret": {"secretName": "kafka"}}],
    "volumeMounts": [{"name": "certificates", "mountPath": "/certificates"}],
    "worker.serviceAccountAnnotations": {"role": "worker"},
    "worker.podLabels": {"azure.workload.identity/use": "true"},
    "worker.stateStorageClass": "ssd",
    "nightly.serviceAccountAnnotations": {"role": "nightly"},
    "nightly.jobs": 8,
    "nightly.workDirectory": "/shared/work",
    "podMonitor.enabled": True,
}


@pytest.fixture(scope="module")
def default_resources():
    return render_chart({})


@pytest.fixture(scope="module")
def resources():
    return render_chart(ALL_VALUES)


def load_rendered_settings(resources, component, root_directory):
    with patch.dict(os.environ, build_environment(resources, component, root_directory)):
        return load_settings()


def list_secret_names():
    sections = {name: field.annotation for name, field in Settings.model_fields.items()}
    return [
        f"{name}.{key}"
        for name, section in sections.items()
        if isinstance(section, type) and issubclass(section, BaseModel)
        for key, field in section.model_fields.items()
        if field.annotation == SecretStr | None
    ]


@pytest.mark.parametrize("values", [{}, ALL_VALUES], ids=["required", "all"])
def test_helm_lint_accepts_the_chart(values):
    result = run_helm("lint", "--strict", values=values)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("component", COMPONENTS)
def test_the_rendered_settings_load(resources, component, tmp_path):
    settings = load_rendered_settings(resources, component, tmp_path)
    assert (settings.broker, str(settings.models)) == (REQUIRED_VALUES["broker"], "/shared/models")
    assert (settings.categories, settings.worker.log_format) == (("7", "007"), "json")
    assert settings.kafka.username == "{{ .Release.Name }} $(HOME)"
    assert settings.kafka.password.get_secret_value() == SECRETS["kafka", "password"]
    assert settings.placements["email"].filter["lt"] == "2027-03-01"


def test_object_store_urls_reach_the_settings_unchanged(default_resources, tmp_path):
    settings = load_rendered_settings(default_resources, "nightly", tmp_path)
    assert (str(settings.models), str(settings.data)) == (REQUIRED_VALUES["models"], REQUIRED_VALUES["data"])


def test_a_worker_advertises_its_name_in_the_headless_service(default_resources, tmp_path):
    http = load_rendered_settings(default_resources, "worker", tmp_path).http
    service_name = default_resources["StatefulSet", "tripcast-worker"]["spec"]["serviceName"]
    service = default_resources["Service", service_name]["spec"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert http.advertise == f"http://tripcast-worker-0.{service_name}.travel.svc:{http.port}"
    assert (http.host, http.token.get_secret_value()) == ("0.0.0.0", TOKEN)
    assert get_container(default_resources, "worker")["ports"] == [{"name": "http", "containerPort": http.port}]


def test_every_selector_matches_the_workers_and_not_the_nightly_job(resources):
    selectors = [item["spec"]["selector"] for item in resources.values() if "selector" in item.get("spec", ())]
    assert len(selectors) == 5
    for selector in selectors:
        labels = selector.get("matchLabels", selector).items()
        assert [name for name in COMPONENTS if labels <= get_pod(resources, name)["metadata"]["labels"].items()] == [
            "worker"
        ]


def test_the_grace_period_follows_the_session_timeout(default_resources, resources):
    for rendered, session_timeout_s in ((default_resources, WorkerSettings().session_timeout_s), (resources, 45)):
        assert get_pod(rendered, "worker")["spec"]["terminationGracePeriodSeconds"] == session_timeout_s + 30


@pytest.mark.parametrize("component", COMPONENTS)
def test_a_pod_runs_as_the_image_user_with_its_own_service_account_and_volumes(resources, component):
    pod, container = get_pod(resources, component)["spec"], get_container(resources, component)
    image_users = set(re.findall(r"^USER (\d+)", (DEPLOY_DIRECTORY.parent / "Dockerfile").read_text(), re.MULTILINE))
    assert {str(pod["securityContext"][key]) for key in ("runAsUser", "fsGroup")} == image_users != {"0"}
    assert resources["ServiceAccount", pod["serviceAccountName"]]["metadata"]["annotations"] == {"role": component}
    assert pod["enableServiceLinks"] is False
    mounts = {mount["name"]: mount for mount in container["volumeMounts"]}
    assert mounts.keys() - {"state"} == {volume["name"] for volume in pod["volumes"]} >= {"certificates"}
    assert mounts["shared"]["readOnly"] == (component == "worker")


def test_a_change_of_the_settings_file_replaces_the_workers(default_resources, resources):
    first, second = (get_pod(rendered, "worker")["metadata"] for rendered in (default_resources, resources))
    assert first["annotations"] != second["annotations"]


def test_the_nightly_job_retries_only_a_crash_and_never_overlaps(default_resources):
    cron_job = default_resources["CronJob", "tripcast-nightly"]["spec"]
    job = cron_job["jobTemplate"]["spec"]
    assert (cron_job["concurrencyPolicy"], job["template"]["spec"]["restartPolicy"]) == ("Forbid", "Never")
    assert job["backoffLimit"] > 0
    (exit_codes,) = [rule["onExitCodes"] for rule in job["podFailurePolicy"]["rules"] if rule["action"] == "FailJob"]
    container_name = get_container(default_resources, "nightly")["name"]
    assert exit_codes == {"containerName": container_name, "operator": "In", "values": [2, EXIT_REFUSED, EXIT_BUSY]}


def test_retrain_accepts_the_nightly_jobs_arguments(resources):
    _, command_name, *arguments = get_container(resources, "nightly")["command"]
    parameters = typer.main.get_command(app).commands[command_name].make_context(command_name, arguments).params
    assert {"8", "/shared/work"} <= set(map(str, parameters.values()))
    assert parameters["archive"]


def test_the_documented_values_render_valid_settings(tmp_path):
    page = (DEPLOY_DIRECTORY.parent / "docs" / "deployment.md").read_text()
    rendered = render_chart(
        yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]) | {"tokenSecret": "http"}
    )
    for component in COMPONENTS:
        assert load_rendered_settings(rendered, component, tmp_path).kafka.sasl_mechanism == "SCRAM-SHA-512"


def test_workers_can_be_installed_without_the_nightly_job():
    rendered = render_chart({"nightly.enabled": False, "nightly.image": "", "data": ""})
    assert {kind for kind, _ in rendered} == {
        "ConfigMap",
        "PodDisruptionBudget",
        "Service",
        "ServiceAccount",
        "StatefulSet",
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(({name: ""}, f"set {name} to ") for name in REQUIRED_VALUES),
        ({"models": "ftp://bucket/models"}, "'/models': 'ftp://bucket/models' does not match"),
        ({"data": "/data"}, "'/data': '/data' does not match"),
        ({"models": "/shared/models"}, "models is the path /shared/models, which needs sharedClaim"),
        ({"worker.replica": 3}, "'replica' not allowed"),
        ({"nightly.schedule": "03:00"}, "/nightly/schedule"),
        ({"config": "[kafka]\npassword = hunter2"}, "config is not valid TOML"),
        *(({"config": f'{name} = "hunter2"'}, f"config contains the secret {name};") for name in list_secret_names()),
    ],
)
def test_an_invalid_value_is_refused_with_its_cause(values, message):
    result = run_helm("template", "tripcast", values=values)
    assert result.returncode != 0 and message in result.stderr
    assert "hunter" not in result.stderr


def test_checkpoints_default_to_the_data_location_so_that_a_new_pod_resumes():
    command = get_container(render_chart(REQUIRED_VALUES), "nightly")["command"]
    assert command[command.index("--work-dir") + 1] == f"{REQUIRED_VALUES['data']}/.work"
