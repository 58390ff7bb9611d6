"""The selectors of the core tests, given to the real API server and kube-scheduler."""

from tests.support import claims as c
from tests.support import objects as o
from tests.support.live import collection, eventually
from tests.support.selectors import ATTRIBUTES, FAILURES, LIST_TRUTHS, TRUTHS


def test_kube_scheduler_agrees_about_every_selector(api):
    truths = list(TRUTHS)
    if int(api.call("GET", "/version")["minor"].rstrip("+")) > 34:
        truths += LIST_TRUTHS
    else:
        early = c.device_claim("early", c.wanting(LIST_TRUTHS[0]))
        assert "undeclared reference" in api.refusal("POST", collection(early), early)
    expressions = {f"p{index}": each for index, each in enumerate([*truths, *FAILURES])}
    devices = [c.device(name, **ATTRIBUTES) for name in expressions]
    api.create(o.node("a"), c.device_class(), c.resource_slice("a", devices))
    for name, expression in expressions.items():
        api.create(c.device_claim(name, c.wanting(expression)), c.claiming(name, name))
    api.kube_scheduler()
    found = {}
    for name, expression in expressions.items():
        condition = eventually(lambda name=name: api.condition(name), 60)
        found[expression] = "true" if condition["status"] == "True" else condition["reason"]
    assert found == dict.fromkeys(truths, "true") | dict.fromkeys(FAILURES, "SchedulerError")
