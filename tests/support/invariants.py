"""What must hold of the core whenever it has nothing more to decide, each checked by a recount."""

from collections import Counter, defaultdict

import numpy as np

from berth.engine.inspect import SubQueue
from berth.quota.limits import overdrawn_by_marks
from berth.state.nodes import TOO_MUCH
from tests.support.claim_recount import check_ledger


def check_invariants(core):
    for check in (_nodes, _devices, _holds, _waiting, _gangs, _quota):
        check(core)


def _total(pods):
    total = Counter()
    for pod in pods:
        total.update(dict(pod.shape.requests.amounts))
    return total


def _placed(cluster):
    return [host.pods[uid] for uid, host in cluster.placed.items()]


def _stand_ins(core):
    """For the replacements of moved pods."""
    return core.scheduler._nominations.replacements.awaited.keys()


def _nodes(core):
    cluster, table = core.cluster, core.cluster.nodes
    hosts = list(table.by_name.values())
    assert cluster.placed == {uid: host for host in hosts for uid in host.pods}
    movable = dict(zip(cluster.movable_rows.rows.tolist(), cluster.movable_rows.counts.tolist(), strict=True))
    assert movable == Counter(host.row for host in hosts for pod in host.pods.values() if pod.movable)
    assert cluster.evicting <= cluster.placed.keys()
    assert set(np.flatnonzero(table.present)) == {host.row for host in hosts if host.node}
    for host in hosts:
        assert host.node or host.pods or host.held
        used = _total(host.pods.values())
        assert host.requested == used
        for resource, amount in host.node.allocatable.items() if host.node else ():
            free = max(-TOO_MUCH, min(amount - used[resource], TOO_MUCH - 1))
            assert table.resource(resource).free[host.row] == free


def _devices(core):
    """A device is taken by claims, and by the steps of placeholders and of writes that are under way."""
    cluster = core.cluster
    assert cluster._placeholder_steps.keys() <= cluster.placed.keys()
    steps = [step for commit in core.scheduler._binding._writing.values() for step in commit.steps]
    steps += [step for each in cluster._placeholder_steps.values() for step in each]
    check_ledger(cluster, steps)


def _holds(core):
    cluster, holds = core.cluster, core.cluster.holds
    on_nodes = {uid: host for host in cluster.nodes.by_name.values() for uid in host.held}
    assert {uid: room.host for uid, room in holds.items()} == on_nodes
    assert holds.keys() <= (core.pending.pods.keys() | _stand_ins(core)) - cluster.placed.keys()
    tally = dict(zip(cluster.held_rows.rows.tolist(), cluster.held_rows.counts.tolist(), strict=True))
    assert tally == Counter(room.host.row for room in holds.values())
    assert cluster.holds_with_claims == {
        u: r for u, r in holds.items() if r.steps or r.pod.shape.claims.volumes
    }
    assert cluster.held_repellers == sum(bool(room.pod.shape.anti_affinity) for room in holds.values())
    assert not cluster.held_claims
    reserved = [room.pod.shape.gang for room in holds.values() if not room.is_nomination]
    holder = core.pending.reservations.holder
    assert len(reserved) == cluster.reserved
    assert set(reserved) <= ({holder.pod.shape.gang} if holder else set())
    assert holder is None or holder in (*core.pending.gangs.values(), *core.pending.pods.values())


def _waiting(core):
    pending, classes = core.pending, core.pending.unschedulable.class_of
    sizes = Counter(entry.sub_queue for entry in pending.pods.values())
    assert pending.queue.sizes == {each: sizes[each] for each in SubQueue}
    for uid, entry in pending.pods.items():
        assert (entry.sub_queue is None) == (uid in core.cluster.placed)
    tried = {*pending.gangs.values(), *[each for each in pending.pods.values() if not each.pod.shape.gang]}
    for entry in tried:
        assert entry.sub_queue is not SubQueue.UNSCHEDULABLE or (entry in classes and entry.rejection)
    assert {*classes, *pending.awaiting_victims, *pending.backlog.filings} <= tried


def _gangs(core):
    cluster, gangs = core.cluster, core.gangs
    assert not cluster.gangs.dirty
    placed = {(pod.shape.gang, pod.uid) for pod in _placed(cluster) if pod.shape.gang}
    assert {(key, uid) for key, pods in cluster.gangs.placed.items() for uid in pods} == placed
    waiting = {(e.pod.shape.gang, uid) for uid, e in core.pending.pods.items() if e.pod.shape.gang}
    members = {(key, uid) for key, gang in gangs.registry.gangs.items() for uid in gang.members}
    assert members == {each for each in placed | waiting if each[1] not in gangs.registry.finished}
    assert core.pending.gangs.keys() == {key for key in gangs.registry.gangs if gangs.unit_of(key)}
    assert all(entry.sub_queue for entry in core.pending.gangs.values())
    pods = [*_placed(cluster), *[each.pod for each in core.pending.pods.values()]]
    assert gangs.placeholders.all.keys() == {pod.uid for pod in pods if pod.placeholder}


def _quota(core):
    cluster, ledger = core.cluster, core.ledger
    if ledger is None:
        return
    assert ledger.application_of.keys() <= cluster.placed.keys() | core.pending.pods.keys() | _stand_ins(core)
    placed = [(pod, ledger.tariff.bill(pod, cluster.placed[pod.uid])) for pod in _placed(cluster)]
    nominees = [room for room in cluster.holds.values() if room.is_nomination]
    held = [(room.pod, ledger.tariff.bill(room.pod, room.host, room.steps)) for room in nominees]
    staying = [(pod, bill) for pod, bill in placed if not cluster.any_leaving([pod.uid])]

    def by_account(charged):
        """A claim counts once."""
        items = {}
        for pod, bill in charged:
            for account in app.accounts if (app := ledger.application_of.get(pod.uid)) else ():
                items.setdefault(account, set()).update([(pod.uid, *each) for each in bill.own], bill.claims)
        totals = defaultdict(Counter)
        for account, found in items.items():
            for _, name, amount in found:
                totals[account][name] += amount
        return totals

    used, placed, lasting = by_account(placed + held), by_account(placed), by_account(staying + held)
    marked = {}
    for filing in core.pending.backlog.filings.values():
        for account in filing.marked_on:
            for amounts in filing.marks:
                marked.setdefault(account, Counter()).update(dict(amounts))
    for queue in ledger.tree.queues.values():
        for account in (queue, *queue.subaccounts.values()):
            assert account.used == +used[account]
            assert account.held == used[account] - placed[account]
            assert account.leaving == used[account] - lasting[account]
            assert account.marked == +marked.get(account, Counter())
            assert not overdrawn_by_marks(account)
            assert not account.meter or account.meter.rate == +placed[account]
            assert set(account.kept) <= set(ledger.kept.values())
    holders = core.pending.reservations.quota.holders
    waiting = {*core.pending.pods.values(), *core.pending.gangs.values()}
    assert holders.keys() == {each for each in waiting if each.keeps_quota}
    assert {each.kept for each in holders.values()} == set(ledger.kept.values())
