"""What `berth explain` says of shared, partitioned and tainted devices."""

import pytest

from tests.input.test_explain import explainer
from tests.support import claims as c
from tests.support import objects as o

STEPS = {"default": "80Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}
SHARED = [c.resource_slice("a", [c.shared_device("gpu-0", **STEPS)])]
HALVES = c.partitioned("a", [c.partition("whole", 80), c.partition("left", 40), c.partition("right", 40)])
TAINTED = [c.resource_slice("a", [c.device("gpu-0", fields={"taints": [o.taint("ecc")]})])]
TOLERATE, MORE_NODES = "Tolerate the device taint", "Add 1 node like a"


@pytest.mark.parametrize(
    ("slices", "earlier", "wanted", "said", "fixes"),
    [
        (
            SHARED, c.share("55Gi"), c.share("25Gi"),
            "gpu-0 has 20Gi of memory left, and the request takes 30Gi once it is rounded up; 20Gi would fit",
            ["Ask for 20Gi of memory in the claim p", MORE_NODES],
        ),
        (
            SHARED, c.share("10Gi"), c.wanting(),
            "the request takes 80Gi by default; 70Gi would fit", ["Ask for 70Gi of memory", MORE_NODES],
        ),
        (SHARED, None, c.share("90Gi"), "gpu-0 gives at most 80Gi of memory, not 90Gi", ["Ask for 80Gi"]),
        (
            SHARED, None, c.wanting(capacity={"requests": {f"{c.GPUS}/memory": "10Gi"}}),
            f"gpu-0 has no capacity {c.GPUS}/memory, but has memory", ["Ask for 10Gi of memory"],
        ),
        (
            HALVES, c.sized(40), c.sized(80),
            "whole needs 80Gi of memory from the counter set gpu, which has 40Gi left; right would fit",
            [MORE_NODES],
        ),
        (
            HALVES, None, c.wanting(count=3),
            "has 2 of 3 free (3 would fit alone, but they share the counters of gpu)", ["Ask for 2 devices"],
        ),
        (TAINTED, None, c.wanting(), "gpu-0 has the taint ecc:NoSchedule", [f"{TOLERATE} ecc"]),
        (
            [*SHARED, c.taint_rule("drain", {})], None, c.wanting(),
            "the taint drain:NoSchedule from the DeviceTaintRule drain", [f"{TOLERATE} drain"],
        ),
        (c.partitioned("a", [c.partition("x", 1, "typo")]), None, c.wanting(), "counter set typo", []),
    ],
)  # fmt: skip
def test_what_is_in_the_way_is_named_with_what_would_fit(slices, earlier, wanted, said, fixes):
    first = [c.device_claim("first", earlier), c.claiming("first", "first")] if earlier else []
    objects = [
        o.node("a"),
        c.device_class(),
        *slices,
        *first,
        c.device_claim("p", wanted),
        c.claiming("p", "p"),
    ]
    found = explainer(objects).explain("default/p")
    assert said in found.summary
    offered = [each.text for each in found.fixes]
    assert [text[: len(start)] for text, start in zip(offered, fixes, strict=True)] == fixes


def test_a_constraint_that_cannot_be_met_may_be_dropped():
    claim = c.device_claim("p", c.wanting(count=2), constraints=[{"distinctAttribute": f"{c.GPUS}/numa"}])
    devices = c.resource_slice("a", [c.device(name, numa=0) for name in "xy"])
    found = explainer([o.node("a"), c.device_class(), devices, claim, c.claiming("p", "p")]).explain(
        "default/p"
    )
    assert [each.text for each in found.fixes] == [f"Drop the constraint on {c.GPUS}/numa in the claim p."]
