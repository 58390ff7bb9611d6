"""Holds the core against the real kube-scheduler, one pod at a time."""

import re

from tests.support.core import relative
from tests.support.live import eventually


def compare(api, core, log, pod):
    """Checks the scores of a stored pod that is bound. Of one that is refused, gives both messages.

    `log` is kube-scheduler's, with `--vmodule=schedule_one=10`, read up to the pod before.
    """
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    condition = eventually(lambda: api.condition(name, namespace=namespace))
    if condition["status"] != "True":
        api.delete(pod)
        core.add(pod)
        core.run()
        core.delete("Pod", name)
        return core.messages[name], condition["message"]
    bound = api.get(pod)
    logged = re.findall(rf'final score for pod" .*/{name}" node="(\w+)" score=(\d+)', log.read())
    # A sole feasible node is not scored.
    scores = {node: int(score) for node, score in logged} or {bound["spec"]["nodeName"]: 0}
    assert relative(core.scores(pod)) == relative(scores), pod
    core.add(bound)
    return None
