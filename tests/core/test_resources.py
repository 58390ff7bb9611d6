import pytest

from berth.model.base import InputError
from berth.model.pod import Pod
from berth.model.quantity import parse_duration, parse_milli
from tests.support import objects as o
from tests.support.core import Core, decode


def cpu(manifest):
    return Pod.of(decode(manifest)).shape.requests.amount("cpu")


@pytest.mark.parametrize(
    ("quantity", "milli"),
    [(1, 1000), ("1", 1000), (0.1, 100), ("100m", 100), (".5", 500), ("1n", 1), ("1.5Ki", 1536_000),
     ("1e3", 10**6), ("1E3", 10**6), ("1E", 10**21), ("7Ei", 7000 << 60),
     ("1e-999999999", 1), (" 2 ", 2000)],
)  # fmt: skip
def test_quantities_are_exact(quantity, milli):
    assert parse_milli(quantity) == milli


@pytest.mark.parametrize(
    "text", ["", "1K", "1GB", "1 Gi", "Mi", "1..2", "0x10", "\N{ARABIC-INDIC DIGIT ONE}", "1" * 5000]
)
def test_a_malformed_quantity_is_refused(text):
    with pytest.raises(InputError, match="is not a quantity"):
        parse_milli(text)


def test_durations_are_read_as_go_reads_them():
    assert [parse_duration(text) for text in ("1m30s", "0", "1.5h", "250ms")] == [90, 0, 5400, 0.25]
    with pytest.raises(InputError):
        parse_duration("90")


def test_an_init_container_counts_with_the_sidecars_before_it():
    def starter(amount, **fields):
        return o.container(requests={"cpu": amount}, **fields)

    sidecar = starter("2", restartPolicy="Always")
    assert cpu(o.pod("p", initContainers=[sidecar, starter("5")])) == 7000
    assert cpu(o.pod("p", initContainers=[starter("5"), sidecar])) == 5000
    assert cpu(o.pod("p", initContainers=[sidecar])) == 3000


def test_pod_level_requests_replace_the_containers_and_overhead_comes_last():
    assert cpu(o.pod("p", resources={"requests": {"cpu": "3"}}, overhead={"cpu": "250m"})) == 3250


@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "infeasible", "counted"),
    [
        ("1", "2", "1", False, 2000),
        ("3", "1", "1", False, 3000),
        ("1", "1", "2", False, 2000),
        ("9", "1", "1", True, 1000),
    ],
)
def test_a_resizing_pod_counts_its_larger_size(wanted, actual, allocated, infeasible, counted):
    status = {
        "containerStatuses": [
            {
                "name": "main",
                "resources": {"requests": {"cpu": actual}},
                "allocatedResources": {"cpu": allocated},
            }
        ],
        "conditions": [
            {
                "type": "PodResizePending",
                "status": "True",
                "reason": "Infeasible" if infeasible else "Deferred",
            }
        ],
    }
    assert cpu(o.pod("p", wanted, nodeName="n") | {"status": status}) == counted


def test_huge_amounts_neither_wrap_nor_round():
    core = Core(o.node("n", memory="7Ei"), o.pod("a", None, str((7 << 60) - 1), nodeName="n"))
    assert core.feasible(o.pod("p", None, "1")) == {"n"}
    assert core.feasible(o.pod("p", None, "2")) == set()
    assert core.feasible(o.pod("p", "1E")) == core.feasible(o.pod("p", "1e999999999")) == set()
    core.add(*(o.pod(f"b{i}", "1E", "7Ei", nodeName="n") for i in range(3)))
    assert core.feasible(o.pod("p", None, "1")) == set()
    assert core.feasible(o.pod("p", None)) == {"n"}
    core.add(o.pod("urgent", None, "1", priority=1))
    assert core.evictions() == {"urgent": ["b0", "b1", "b2"]}


def test_only_extended_resources_can_be_ignored():
    args = {"ignoredResources": ["cpu", "a.example/x"], "ignoredResourceGroups": ["b.example"]}
    core = Core(o.node("n"), profiles=[o.profile(NodeResourcesFit=args)])
    assert core.feasible(o.pod("p", extra={"a.example/x": "1", "b.example/y": "1"})) == {"n"}
    assert core.feasible(o.pod("p", extra={"a.example/y": "1"})) == core.feasible(o.pod("p", "9")) == set()
