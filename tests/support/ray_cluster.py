"""A Ray cluster of two nodes on loopback, which contacts nothing else."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from platformdirs import user_cache_path

from tests.support.http_mocks import serve_http

REPOSITORY = Path(__file__).parents[2]


@dataclass
class RayCluster:
    address: str
    env: dict[str, str]  # for a driver
    second_node_pid: int  # of its raylet

    def list_task_processes(self):
        """The processes that are running a task on the second node."""
        processes = []
        for process in psutil.Process(self.second_node_pid).children(recursive=True):
            with suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::_run_task"):
                    processes.append(process)
        return processes

    def kill_second_node(self):
        kill_process_tree(self.second_node_pid)


def kill_process_tree(pid):
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def start_ray_cluster():
    """Each node has one CPU."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short enough for Unix sockets
        # Even with usage statistics off, Ray's head probes the clouds' metadata services unless this file exists, and
        # reports once that the statistics are off.
        (directory / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {
            "HOME": str(directory),
            "NUMBA_CACHE_DIR": os.environ.get("NUMBA_CACHE_DIR") or str(user_cache_path("tripcast") / "kernels"),
            "PYTHONPATH": str(REPOSITORY),
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds every service to loopback
            "RAY_TMPDIR": str(directory),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": stack.enter_context(serve_http(lambda *_: (200, {}))),
            "RAY_worker_niceness": "0",  # or other tests would starve the tasks
            "RAY_health_check_period_ms": "1000",
        }
        command = [sys.executable, "-m", "tests.support.ray_cluster"]
        server = stack.enter_context(subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True))
        stack.callback(kill_process_tree, server.pid)
        address, pid = server.stdout.readline().split()
        yield RayCluster(address, env, int(pid))


def serve_cluster():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    resources = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000, "include_dashboard": False}
    _, second_node = (cluster.add_node(node_ip_address="127.0.0.1", **resources) for _ in range(2))
    print(cluster.address, second_node.all_processes["raylet"][0].process.pid, flush=True)
    signal.pause()


if __name__ == "__main__":
    serve_cluster()
