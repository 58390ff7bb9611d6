"""The documented plugin, installed as a user would install it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import objects as o
from tests.support.live import SCHEDULER_USER, eventually

ROOT = Path(__file__).parents[2]
NODES = o.node("slow", "2"), o.node("fast", "99", labels={"disk": "optane"})
PODS = o.pod("db", labels={"tier": "database"}), o.pod("web")
FAULTY = """
from berth.extension import Plugin

class Faulty(Plugin):
    def score(self, pod, nodes):
        return {"raises": lambda: 1 / 0, "high": lambda: 101, "short": lambda: [1] * (len(nodes) + 1)}.get(
            pod.labels.get("does"), lambda: nodes.free("cpu") * 100 / nodes.allocatable("cpu"))()
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", folder / "site", source], check=True
    )
    (folder / "site/faulty.py").write_text(FAULTY)
    (record := folder / "site/faulty-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[berth.plugins]\nFaulty = faulty:Faulty\nLost = nowhere:Lost\n")
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def config_file(folder, name="FastDisks"):
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": name, "weight": 5}]}}}
    config = o.configuration(profiles=[profile | o.profile(**{name: {"disks": ["optane"]}})])
    (folder / "config").write_text(json.dumps(config))
    return f"--config={folder / 'config'}"


def simulate(environment, flag, *objects):
    command = [sys.executable, "-m", "berth", "simulate", "-", "-o", "json", flag]
    result = subprocess.run(
        command, input=json.dumps(objects), env=environment, capture_output=True, text=True
    )
    return (
        {pod["name"]: pod["node"] or pod["reason"] for pod in json.loads(result.stdout)["pods"]}
        if result.stdout
        else result.stderr
    )


def test_the_manual_shows_the_example_as_it_is():
    (shown,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)
    assert shown == (ROOT / "examples/plugin/fast_disks.py").read_text()


def test_it_works_in_a_simulation(environment, tmp_path):
    assert simulate(environment, config_file(tmp_path), *NODES, *PODS) == {"db": "fast", "web": "slow"}


def test_it_works_live_and_its_pods_are_woken(api, environment, tmp_path):
    api.create(NODES[0], o.node("other"), *PODS)
    api.berth(config_file(tmp_path), f"--kubeconfig={api.plane.kubeconfig(SCHEDULER_USER)}", env=environment)
    assert "2 node(s) had no fast disk" in eventually(lambda: api.condition("db"))["message"]
    api.call("PATCH", "/api/v1/nodes/slow", {"metadata": {"labels": {"disk": "optane"}}})
    eventually(lambda: api.bound().get("db") == "slow")


def test_a_plugins_fault_is_only_that_pods_error(environment, tmp_path):
    pods = [o.pod(does, labels={"does": does}) for does in ("raises", "high", "short", "well")]
    result = simulate(environment, config_file(tmp_path, "Faulty"), *NODES, *pods)
    assert result["well"] == "fast"
    assert result["raises"].startswith('running "Faulty" score plugin: ZeroDivisionError')
    assert ("not from 0 to 100" in result["high"], "ValueError" in result["short"]) == (True, True)
    assert "plugin Lost: cannot import nowhere:Lost" in simulate(environment, config_file(tmp_path, "Lost"))
