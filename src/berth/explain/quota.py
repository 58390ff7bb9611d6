"""Pods that have no queue, and pods that a limit holds back."""

import math
from collections.abc import Iterator
from functools import partial

import msgspec

from berth.dialects.yunikorn.metadata import MAX_APPLICATIONS, QUEUE, QUOTA
from berth.engine.inspect import QuotaView
from berth.explain.case import Case, Cause, Ladder, Objection, Option, Suggestion
from berth.explain.edits import Operation, Patch, RaiseLimit
from berth.explain.requests import lower_requests, rounded_down
from berth.framework.plugin import Reason
from berth.model import api
from berth.model.documents import closest
from berth.model.queues import resource_of
from berth.model.resources import PODS
from berth.model.words import counted, listed
from berth.quota.amounts import Charges, shown
from berth.quota.limits import Excess, excess, obstacles
from berth.quota.options import asks_of, total_of
from berth.state.nodes import NodeInfo


def cause(case: Case, queued: QuotaView, ask: Charges, whole_gang: bool) -> Cause | None:
    """None if its queue allows what is asked."""
    if queued.refusal and queued.app.queue.paused and not queued.app.refusal:
        detail = (
            f"it admits nothing new until the property berth.state of {queued.app.queue.paused} is removed"
        )
        return Cause("Quota", f"Queue {queued.app.queue.paused} is paused", detail)
    if queued.refusal:
        return Cause("NoQueue", "No queue accepts it", queued.refusal, list(_queue_choices(case, queued)))
    assert case.simulation.ledger
    asks = [ask] if whole_gang else asks_of(case.simulation.ledger, queued.app, case.pod)
    if not (overs := obstacles(queued.app, asks, False, None)):
        return None
    over = overs[0]
    title, name = over.account.title, over.resource
    rungs = case.simulation.view.unbound
    options: list[Option] = [
        Ladder(partial(_raise, case, each), rungs, until_placed=False) for each in dict.fromkeys(overs)
    ]
    if not name:
        detail = f"it allows {counted(over.limit, 'running application')}"
        return Cause("Quota", f"It is held by {title}, for its number of applications", detail, options)
    left = max(over.asked - over.amount, 0)
    if not whole_gang and name != PODS:
        options += lower_requests(
            case, {resource_of(name): rounded_down(resource_of(name), math.floor(left))}
        )
    wants = f"{'its gang' if whole_gang else 'it'} asks for {shown(name, over.asked)}"
    has = f"{shown(name, left) if left else 'none'} of the max of {shown(name, over.limit)} is left"
    if over.is_hopeless:
        has = f"the max is only {shown(name, over.limit)}"
    if others := [each.resource for each in dict.fromkeys(overs) if each.resource != name]:
        has += f"; on the other nodes that it could use, it would pass the max of {listed(others)}"
    return Cause("Quota", f"It is held by {title}, for lack of {name}", f"{wants}, and {has}", options)


def objection(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    """For a node whose model or devices would cost more than the pod's queue has left."""
    ledger, why = case.simulation.ledger, listed(each.text.removeprefix("node(s) ") for each in reasons)
    assert ledger
    app = ledger.application_of[case.pod.uid]
    over = excess(app, total_of(app, [ledger.tariff.bill(case.pod, host)]))
    detail = over.explain({}) if over else "the devices that it would get there cost more than is left"
    return Objection("Quota", why, detail, why, [_raise(case, over, 1)] if over else [])


def _raise(case: Case, over: Excess, rung: int) -> Suggestion:
    """Each rung above the first lets in one more such pod, for others may be ahead of this one."""
    account, name = over.account, over.resource
    limit = math.ceil(over.limit + over.amount + (rung - 1) * over.asked)
    edit = RaiseLimit(account.queue.path, account.holder, name, limit)
    change = f"to {shown(name, limit)} {name}" if name else f"to {counted(limit, 'application')}"
    assert case.simulation.ledger
    if account.queue.path in case.simulation.ledger.tree.config.queues:
        whose = f"the limit of {' '.join(account.holder)} in" if account.holder else "the max of"
        return Suggestion(f"raise {whose} {account.queue.title} {change}", [edit])
    # A queue that a rule has created takes its limits from a namespace.
    namespace = case.simulation.all(api.Namespace)[min(account.queue.namespaces, default=case.pod.namespace)]
    most = {each: shown(each, amount) for each, amount in edit.raised(account.bounds).max}
    key, value = (QUOTA, msgspec.json.encode(most).decode()) if name else (MAX_APPLICATIONS, str(limit))
    annotate = Patch(namespace, [Operation(("metadata", "annotations", key), value)])
    return Suggestion(
        f"raise the max of {account.title} {change}, by the annotation {key} on namespace {namespace.key}",
        [annotate],
    )


def _queue_choices(case: Case, queued: QuotaView) -> Iterator[Suggestion]:
    assert case.simulation.ledger
    leaves = [path for path, spec in case.simulation.ledger.tree.config.queues.items() if spec.is_leaf]
    named = queued.app.submission.queue or case.pod.namespace
    meant = closest(f"root.{named.removeprefix('root.')}", leaves)
    for path in [meant] if meant else leaves[:3]:
        label = Operation(("metadata", "labels", QUEUE), path)
        yield from case.rewrite(f"label it {QUEUE}={path}", label, in_place=True)
