import pytest

from tests.support import claims as c
from tests.support import objects as o
from tests.support.core import Core
from tests.support.selectors import ATTRIBUTES, FAILURES, LIST_TRUTHS, TRUTHS

INCLUDES = [
    f'{c.attribute("model")}.includes("H100") && !{c.attribute("model")}.includes("H")',
    '[1, 2].includes(2) && ![1, 2].includes(true) && [semver("1.0.0")].includes(semver("1.0.0"))',
]


def with_claim(expression, **device):
    published = c.resource_slice("a", [c.device("d", **ATTRIBUTES, **device)])
    claim = c.device_claim("c", c.wanting(expression))
    return Core(o.node("a"), c.device_class(), published, claim, c.claiming("p", "c"))


@pytest.mark.parametrize("expression", TRUTHS + LIST_TRUTHS + INCLUDES)
def test_a_true_selector_gets_the_device_and_its_opposite_does_not(expression):
    core = with_claim(expression)
    assert list(core.preparations()) == ["p"], core.messages
    core = with_claim(f"!({expression}\n)")
    assert not core.preparations()
    assert "cannot allocate all claims" in core.messages["p"]


@pytest.mark.parametrize(("expression", "cause"), [*FAILURES.items(), ("[1].max())", "compile error")])
def test_a_function_that_fails_says_why(expression, cause):
    (report,) = with_claim(expression).run()
    assert report.reason == "SchedulerError"
    assert cause in report.message


def test_a_pattern_that_would_stall_a_backtracking_engine_is_answered():
    assert with_claim(f'"{"a" * 200}".find("(a+)+b") == ""').preparations()


def test_a_selector_sees_lists_and_whether_the_device_is_shared():
    lists = {"numa": {"ints": [0, 1]}, "drivers": {"versions": ["1.2.3"]}}
    wanted = f'{c.attribute("numa")}.includes(1) && {c.attribute("drivers")}.includes(semver("1.2.3"))'
    assert with_claim(f"{wanted} && !device.allowMultipleAllocations", **lists).preparations()
    assert with_claim(
        "device.allowMultipleAllocations", fields={"allowMultipleAllocations": True}
    ).preparations()
