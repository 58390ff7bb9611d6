"""`/metrics/resources`: what each pod requests and is limited to."""

import json
from collections.abc import Iterator
from itertools import islice

from berth.engine.inspect import View
from berth.model.pod import Pod
from berth.model.resources import CPU, PODS, in_base_units, is_in_bytes

_PODS_A_CHUNK = 500


def resource_metrics(view: View) -> Iterator[str]:
    """In pieces, since a large cluster's page has a million lines."""
    pods = [pod for host in view.cluster.nodes.by_name.values() for pod in host.pods.values()]
    pods += view.pending_pods()
    for kind in ("request", "limit"):
        name = f"kube_pod_resource_{kind}"
        yield f"# HELP {name} A pod's {kind} of a resource.\n# TYPE {name} gauge\n"
        real = (pod for pod in pods if not pod.placeholder)
        while chunk := list(islice(real, _PODS_A_CHUNK)):
            yield "".join(line for pod in chunk for line in _series(name, pod, kind == "limit"))


def _series(name: str, pod: Pod, limits: bool) -> Iterator[str]:
    shape = pod.shape
    who = f"namespace={json.dumps(pod.namespace)},node={json.dumps(pod.node_name)},pod={json.dumps(pod.name)}"
    for resource, amount in shape.limits if limits else shape.requests.amounts:
        if resource != PODS:
            unit = "cores" if resource == CPU else "bytes" if is_in_bytes(resource) else ""
            what = f"resource={json.dumps(resource)},scheduler={json.dumps(shape.scheduler_name)}"
            yield (
                f'{name}{{{who},priority="{shape.priority}",{what},unit="{unit}"}} '
                f"{in_base_units(resource, amount)}\n"
            )
