"""Brings what pods, namespaces and priority classes say about queues into the ledger."""

from berth.dialects.membership import application
from berth.dialects.yunikorn.metadata import PriorityClass, enrolment_of, terms_of
from berth.model import api
from berth.model.base import ApiObject
from berth.model.pod import Pod
from berth.model.queues import NamespaceTerms
from berth.quota.ledger import Ledger
from berth.state.cluster import Cluster


def enrol(ledger: Ledger, cluster: Cluster, given: api.Pod, pod: Pod) -> bool:
    """For a pod of this scheduler's, before it is placed. Returns whether what it says has changed."""
    said = None if ledger.is_exempt(pod) else enrolment_of(given, application(given.metadata, pod.shape.gang))
    if pod.uid in cluster.placed:
        if said:
            ledger.amend(pod.uid, said)
        return False
    app = ledger.application_of.get(pod.uid)
    if said == (app.pods[pod.uid] if app else None):
        return False
    cluster.let_go(pod.uid)
    ledger.withdraw(pod.uid)
    if said:
        ledger.enrol(pod, said)
    return True


def note(ledger: Ledger, kind: type[ApiObject], key: str, changed: ApiObject | None) -> None:
    """A namespace whose annotations cannot be read raises, and keeps its last good terms."""
    if kind is api.Namespace:
        ledger.set_terms(key, terms_of(changed.metadata) if changed else NamespaceTerms())
    elif isinstance(changed, PriorityClass) and changed.last_choice:
        ledger.last_choice_classes.add(key)
    elif kind is PriorityClass:
        ledger.last_choice_classes.discard(key)
