"""A configuration that is meant for something else gets a message that says so."""

import pytest
import yaml

from tests.support import objects as o


def config_map(key, content):
    return o.manifest("v1", "ConfigMap", "c", data={key: yaml.safe_dump(content)})


def enabling(plugin):
    return o.configuration(profiles=[{"plugins": {"multiPoint": {"enabled": [{"name": plugin}]}}}])


SCHEDULERS = config_map("config.yaml", o.configuration())
CASES = [
    ("--config", SCHEDULERS, "holds a KubeSchedulerConfiguration under the key config.yaml; give the"),
    ("--config", config_map("queues.yaml", {"partitions": []}), "is a ConfigMap that holds a queue file"),
    ("--queues", SCHEDULERS, "holds a KubeSchedulerConfiguration under the key config.yaml, and has no key"),
    ("--compare", SCHEDULERS, "is a ConfigMap that holds a KubeSchedulerConfiguration"),
    ("--queues", config_map("a.conf", {"tiers": []}), "holds Volcano's scheduler configuration"),
    ("--queues", config_map("q.yml", {"partitions": []}), "under the key q.yml, and has no key queues.yaml"),
    ("--queues", o.configuration(), "is a KubeSchedulerConfiguration, and neither a queue file nor"),
    (
        "--config",
        enabling("NodeResourcesAllocatable"),
        "one of scheduler-plugins' that Berth does not support",
    ),
    ("--config", enabling("NodeResourcesFitPlus"), "another project's Go plugins are not supported"),
    ("--config", enabling("NodeResourceFit"), "did you mean 'NodeResourcesFit'?"),
]


@pytest.mark.parametrize(("flag", "content", "message"), CASES)
def test_is_refused_with(simulate, tmp_path, flag, content, message):
    (path := tmp_path / "given.yaml").write_text(yaml.safe_dump(content))
    result = simulate(o.node("n"), flags=[flag, path])
    assert result.status == 2
    assert message in result.err
