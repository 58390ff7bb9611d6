"""Whether an autoscaler will add a node for a waiting pod, where that is not what its reason suggests."""

from berth.framework.plugin import UNSCHEDULABLE
from berth.model.provisioning import CONSUMES
from berth.simulate.simulation import Simulation


def remark(simulation: Simulation, uid: str) -> str | None:
    view, metadata = simulation.view, simulation.outcomes[uid].pod.metadata
    waiting = view.waiting(uid)
    if not (waiting and waiting.reason and waiting.reason.condition == UNSCHEDULABLE):
        return None
    if request := metadata.annotations.get(CONSUMES):
        return f"Its nodes are asked for in the ProvisioningRequest {request}, whose conditions say more."
    unit, cluster = view.unit_of(waiting.pod), simulation.cluster
    if not (unit and view.seems_to_fit(unit)):
        return None
    others = (
        pod for host in cluster.nodes.hosts for pod in host.pods.values() if pod.shape.gang != unit.gang
    )
    unseen = {
        "its required topology": bool(unit.spec.required_topology),
        "its minResources": bool(unit.spec.min_resources),
        "reserved room": cluster.reserved > 0,
        "placeholders": any(pod.placeholder for pod in others),
    }
    if not (hidden := " or ".join(name for name, matters in unseen.items() if matters)):
        return None
    whom, can_ask = (
        "all its gang" if unit.gang else "it",
        bool(unit.gang and unit.missing and not unit.spec.min_resources),
    )
    advice = ", or run Berth with --provisioning-requests to ask Cluster Autoscaler for them" * can_ask
    return (
        f"No node will come by itself. Cluster Autoscaler and Karpenter see room for {whom}, "
        f"since they know nothing of {hidden}. Add nodes yourself{advice}."
    )
