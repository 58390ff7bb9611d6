"""What is left of devices, counted afresh from slices and allocations, with none of the ledger's indexes."""

from collections import Counter

import msgspec

from berth.model.quantity import parse_quantity
from berth.state.capacity import ONE
from berth.state.steps import CreateClaim, ReserveClaim
from tests.support import claims as c


def _id(result):
    return result["driver"], result["pool"], result["device"]


def remainders(slices, results):
    """For manifests: what is left of each (device, capacity) and (driver, pool, counter set, counter)."""
    results = [each for each in results if not each.get("adminAccess")]
    in_use, left = set(map(_id, results)), Counter()
    for spec in [each["spec"] for each in slices]:
        pool = spec["driver"], spec["pool"]["name"]
        for counter_set in spec.get("sharedCounters", ()):
            for name, counter in counter_set["counters"].items():
                left[*pool, counter_set["name"], name] += parse_quantity(counter["value"])
        for device in spec.get("devices", ()):
            for name, capacity in device.get("capacity", {}).items():
                left[(*pool, device["name"]), name] += parse_quantity(capacity["value"])
            for drawn in device.get("consumesCounters", ()) if (*pool, device["name"]) in in_use else ():
                for name, counter in drawn["counters"].items():
                    left[*pool, drawn["counterSet"], name] -= parse_quantity(counter["value"])
    for each in results:
        for name, quantity in each.get("consumedCapacity", {}).items():
            left[_id(each), name] -= parse_quantity(quantity)
    return left


def overdrafts(slices, claims):
    """For manifests."""
    results = [each for claim in claims for each in c.results_of(claim) if not each.get("adminAccess")]
    users, shares = Counter(map(_id, results)), Counter(each.get("shareID") for each in results)
    return [
        *[f"{_id(e)} is given twice" for e in results if "shareID" not in e and users[_id(e)] > 1],
        *[f"the share {key} is given twice" for key, count in shares.items() if key and count > 1],
        *[f"{key} is overdrawn" for key, left in remainders(slices, results).items() if left < 0],
    ]


def check_ledger(cluster, steps):
    """`steps` are all that are assumed."""
    ledger, allocations, consumers = cluster.devices, [], set()
    for claim in [each for each in ledger.claims.values() if each.status.allocation]:
        owner = f"{claim.extended_for}:extended" if claim.extended_for else claim.key
        allocations.append((owner, claim.status.allocation))
        consumers |= {each.uid for each in claim.status.reserved_for}
    for step in [each for each in steps if isinstance(each, ReserveClaim | CreateClaim)]:
        allocations.append((step.owner, step.allocation))
        consumers.add(step.pod_uid)
    assert ledger.taken == Counter(device for _, each in allocations for device in each.taken)
    assert ledger.grants.of_consumer.keys() == consumers
    assert (ledger.grants.spared, ledger.grants.freed) == (None, set())
    # An allocation that both a claim and a step show counts once.
    distinct = {
        (owner, *[(r.request, r.id, r.share_id) for r in each.devices.results]): each
        for owner, each in allocations
    }
    results = msgspec.to_builtins([r for each in distinct.values() for r in each.devices.results])
    whole = {_id(each) for each in results if not (each.get("shareID") or each.get("adminAccess"))}
    is_divided = any(each.traits.multiple or each.draws for each in ledger.slices.devices.values())
    left = remainders(msgspec.to_builtins(list(ledger.slices.slices.values())) if is_divided else (), results)
    for host in cluster.nodes.by_name.values() if ledger.slices.devices else ():
        devices, stock, counters = ledger.supply(host)
        for device, slot in zip(devices, stock.slots, strict=True):
            assert slot.in_use == (device.id in ledger.taken)
            assert slot.free == (device.id not in (whole if device.traits.multiple else ledger.taken))
            if slot.free and device.traits.multiple:
                assert list(slot.left) == [left[device.id, each.name] * ONE for each in device.traits.limits]
            for index, _ in slot.draws:
                key = *device.id[:2], counters[index].counter_set, counters[index].name
                assert stock.counters[index] == left[key] * ONE
