"""A real Ray of three nodes on this machine, with pretend cards and token authentication."""

import importlib.util
import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.clusters.network import assert_cut_off, kill_tree, require
from tests.lab import wait_for

_NODES = {"ray1": {"num_gpus": 2}, "ray2": {"num_gpus": 2}, "ray3": {"resources": {"NPU": 2}}}
_QUICK_TO_MOURN = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}


class RayCluster:
    def __init__(self, folder):
        self.folder, self.token = folder, secrets.token_hex(32)
        self._raylets = {}
        (folder / "token").write_text(self.token)
        # Without this file its dashboard asks cloud metadata addresses, even with usage stats off.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_worker_prestart": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        with (self.folder / "ray.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("ray_nodes.py")],
                env=self._variables,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        head = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "_system_config": _QUICK_TO_MOURN}
        self.address = f"http://{self.start_node('ray1', **head)}"
        self.start_node("ray2")
        self.start_node("ray3")
        self.executor = {
            "kind": "ray",
            "address": self.address,
            "token_file": str(self.folder / "token"),
            "poll_interval": 1,
            "grace": 2,
        }

    def start_node(self, name, **more):
        settings = {"node_name": name, "num_cpus": 2, "memory": 8 * 2**30, **_NODES.get(name, {}), **more}
        print(json.dumps(settings), file=self._process.stdin, flush=True)
        answer = next((line for line in self._process.stdout if line.startswith("started ")), None)
        assert answer, (self.folder / "ray.log").read_text()
        started = json.loads(answer.removeprefix("started "))
        self._raylets[name] = started["raylet"]
        return started["dashboard"]

    def kill_node(self, name, spare=()):
        """As a power cut would: its trainers die with it."""
        kill_tree(self._raylets.pop(name), spare)

    def mend(self):
        if self._process.poll() is not None:
            self.start()
        for name in _NODES.keys() - self._raylets.keys():
            wait_for(lambda name=name: name not in self._live_nodes())
            self.start_node(name)

    def descriptions(self, attempt_id):
        return [json.dumps(job) for job in self._get("api/jobs/") if attempt_id in job["entrypoint"]]

    def stop_job(self, attempt_id):
        command = [Path(sys.executable).with_name("ray"), "job", "stop", "--address", self.address]
        subprocess.run([*command, f"jointflow-{attempt_id}"], env=self._variables, check=True)

    def stop(self):
        if self._process.poll() is None:
            kill_tree(self._process.pid)
            self._process.communicate()

    def _live_nodes(self):
        nodes = self._get("api/v0/nodes")["data"]["result"]["result"]
        return [node["node_name"] for node in nodes if node["state"] == "ALIVE"]

    def _get(self, path):
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.get(f"{self.address}/{path}", headers=headers, timeout=60, trust_env=False).json()


@contextmanager
def running_ray():
    require(importlib.util.find_spec("ray"), "Ray: pip install 'jointflow[ray]'")
    assert_cut_off()
    # Short, since it holds sockets.
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as folder:
        cluster = RayCluster(Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
