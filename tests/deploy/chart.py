"""Renders the Helm chart, and computes the environment that Kubernetes would give its containers."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.fixtures.brokers import skip_outside_ci

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
CHART_DIRECTORY = DEPLOY_DIRECTORY / "helm" / "tripcast"
TOKEN = "a-token-for-this-test"
SECRETS = {("http", "token"): TOKEN, ("kafka", "password"): "a-kafka-password"}
REQUIRED_VALUES = {
    "broker": "kafka-1:9092,kafka-2:9092",
    "models": "s3://bucket/models",
    "data": "gs://bucket/data",
    "tokenSecret": "http",
    "worker.image": "tripcast-worker:1",
    "nightly.image": "tripcast-trainer:1",
}


def run_program(name, *arguments, **options):
    if not shutil.which(name):
        skip_outside_ci(f"{name} is not on PATH")
    return subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, **options)


def run_helm(*command, values):
    """`values` are keyed by dotted name, and override REQUIRED_VALUES."""
    nested_values = {}
    for name, value in (REQUIRED_VALUES | values).items():
        section, _, key = name.rpartition(".")
        (nested_values.setdefault(section, {}) if section else nested_values)[key] = value
    arguments = CHART_DIRECTORY, "--namespace", "travel", "--values", "-"
    return run_program("helm", *command, *arguments, input=json.dumps(nested_values))


def render_chart(values):
    """The resources of the release `tripcast`, keyed by kind and name."""
    result = run_helm("template", "tripcast", values=values)
    assert result.returncode == 0, result.stderr
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(result.stdout) if item}


def get_pod(resources, component):
    if component == "worker":
        return resources["StatefulSet", "tripcast-worker"]["spec"]["template"]
    return resources["CronJob", "tripcast-nightly"]["spec"]["jobTemplate"]["spec"]["template"]


def get_container(resources, component):
    (container,) = get_pod(resources, component)["spec"]["containers"]
    return container


def build_environment(resources, component, root_directory):
    """The variables of pod 0's container, with its settings file written under `root_directory`."""
    container, environment = get_container(resources, component), {}
    for variable in container["env"]:
        match variable:
            case {"valueFrom": {"secretKeyRef": reference}}:
                value = SECRETS[reference["name"], reference["key"]]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                value = f"tripcast-{component}-0"
            case _:  # Kubernetes expands only the variables that are defined earlier
                value = re.sub(r"\$\((\w+)\)", lambda reference: environment[reference[1]], variable["value"])
        environment[variable["name"]] = value
    mount_paths = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for volume in get_pod(resources, component)["spec"]["volumes"]:
        if "configMap" in volume:
            (directory := Path(f"{root_directory}{mount_paths[volume['name']]}")).mkdir(parents=True, exist_ok=True)
            for file_name, text in resources["ConfigMap", volume["configMap"]["name"]]["data"].items():
                (directory / file_name).write_text(text)
    return environment | {"TRIPCAST_CONFIG": f"{root_directory}{environment['TRIPCAST_CONFIG']}"}
