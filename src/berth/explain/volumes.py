"""Volume claims that are missing or unbound, and nodes that cannot have their volumes."""

import dataclasses
from collections.abc import Iterator

from berth.explain.case import Case, Cause, Objection, Suggestion
from berth.explain.edits import END, Create, Delete, Operation, Patch, named
from berth.explain.node_rules import wording
from berth.framework.plugin import Lack, Reason
from berth.model import api
from berth.model.claims import ClaimName
from berth.model.documents import closest
from berth.model.resources import MEMORY, shown
from berth.model.selectors import Requirement
from berth.model.storage import (
    BIND_COMPLETED,
    ClaimReference,
    ClaimSpec,
    CSINode,
    CSINodeSpec,
    NodeDriver,
    PersistentVolume,
    PersistentVolumeClaim,
    VolumeSpec,
)
from berth.model.words import listed
from berth.plugins.node_volume_limits import lacking_drivers
from berth.plugins.volume_claims import reaching
from berth.state.nodes import NodeInfo


def veto(case: Case, reason: Reason) -> Cause:
    storage = case.cluster.storage
    for wanted in case.pod.shape.claims.volumes:
        if wanted.key not in storage.claims:
            return _missing(case, wanted)
    unbound = [each for each in _claims(case) if not each.is_bound and not _waits_for_a_pod(case, each)]
    if not (unbound and reason.lack is Lack.BOUND_VOLUME):
        return Cause("Volume", "A volume claim of its cannot be used", reason.text)
    claim, name = unbound[0], unbound[0].metadata.name
    kind, options = storage.classes.get(claim.class_name), _for_unbound(case, claim)
    if claim.spec.volume_name:
        why, options = f"{name} names the volume {claim.spec.volume_name}, which it cannot have", []
    elif kind and kind.provisions:
        why = f"{kind.provisioner} has not made a volume for {name}; the claim's events may say why"
    elif claim.class_name and not kind:
        why = f"{name} asks for the StorageClass {claim.class_name}, which does not exist"
    else:
        why = f"{_wants(case, claim)}, and nothing provisions any"
    return Cause("VolumeUnbound", "A volume claim of its is not bound", why, options)


def binding(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    volumes = case.cluster.storage.volumes
    bound = [each for each in _claims(case) if each.is_bound]
    if any(each.spec.volume_name not in volumes for each in bound):
        return other(case, host, reasons)
    tied = [
        (each, volume)
        for each in bound
        if (volume := volumes[each.spec.volume_name]).spec.node_affinity.required
    ]
    if away := [claim for claim, volume in tied if host.row not in reaching(volume, case.cluster)]:
        places = (
            f"{claim.metadata.name} is on a volume for nodes with {_place(volume)}" for claim, volume in tied
        )
        lost = [claim for claim, volume in tied if not len(reaching(volume, case.cluster))]
        miss = f"cannot reach the volume of {listed(each.metadata.name for each in away)}"
        return Objection(
            "VolumeLocation", "is out of reach of a volume of its", listed(places), miss, _anew(lost)
        )
    unbound = [each for each in _claims(case) if not each.is_bound]
    options = [option for claim in unbound for option in _for_unbound(case, claim)]
    wants = listed(_wants(case, claim) for claim in unbound)
    miss = f"has no volume for {listed(claim.metadata.name for claim in unbound)}"
    return Objection("VolumeUnavailable", "has no storage for its claim", wants, miss, options)


def other(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    why = listed(each.text.removeprefix("node(s) ") for each in reasons)
    return Objection("Volume", "is unable to mount its volumes", why, f"cannot mount its volumes: {why}")


def restrictions(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    cluster = case.cluster
    for claim in [each for each in _claims(case) if "ReadWriteOncePod" in each.spec.access_modes]:
        users = cluster.census.users.get(claim.key)
        for pod in (
            pod for row in (users.rows if users else ()) for pod in cluster.nodes.hosts[row].pods.values()
        ):
            if any(each.key == claim.key for each in pod.shape.claims.volumes):
                detail = f"{claim.metadata.name} is ReadWriteOncePod, and {pod.key} has it"
                release = Suggestion(f"delete {pod.key}", [Delete(case.simulation.outcomes[pod.uid].pod)])
                miss = f"cannot share {claim.metadata.name} with {pod.key}"
                return Objection("VolumeInUse", "is unable to share its claim", detail, miss, [release])
    return other(case, host, reasons)


def limits(case: Case, host: NodeInfo, _: list[Reason]) -> Objection:
    lacking = lacking_drivers(case.pod.shape.claims, case.cluster)
    if missing := [driver for driver, rows in lacking.items() if rows[host.row]]:
        return _not_installed(case, host, missing)
    most = listed(
        f"{n} of {driver}" for driver, n in case.cluster.storage.csi_nodes[host.name].limits.items()
    )
    return Objection(
        "VolumeLimit",
        "has as many volumes attached as it allows",
        f"{host.name} allows {most}",
        f"allows no more volumes than {most}",
        passes_with_room=True,
    )


def _not_installed(case: Case, host: NodeInfo, drivers: list[str]) -> Objection:
    names, known = listed(drivers), case.cluster.storage.csi_nodes.get(host.name)
    registered = tuple(NodeDriver(name, host.name) for name in drivers)
    edit = (
        Patch(known, [Operation(("spec", "drivers", END), each) for each in registered])
        if known
        else Create(CSINode(named(host.name), CSINodeSpec(registered)))
    )
    return Objection(
        "VolumeDriverMissing",
        "lacks the CSI driver of a volume of its",
        f"{names} is not installed on {host.name}",
        f"does not have the CSI driver {names}",
        [Suggestion(f"run the CSI driver {names} on {host.name}", [edit])],
    )


def _claims(case: Case) -> list[PersistentVolumeClaim]:
    return [case.cluster.storage.claims[name.key] for name in case.pod.shape.claims.volumes]


def _waits_for_a_pod(case: Case, claim: PersistentVolumeClaim) -> bool:
    kind = case.cluster.storage.classes.get(claim.class_name)
    return bool(kind and kind.waits_for_consumer and not claim.spec.volume_name)


def _missing(case: Case, name: ClaimName) -> Cause:
    if name.owner:
        detail = f"the ephemeral volume controller has not made {name.name}"
        return Cause("VolumeClaimMissing", "A volume claim of its does not exist", detail)
    detail = f"there is no PersistentVolumeClaim {name.name} in namespace {name.namespace}"
    return Cause(
        "VolumeClaimMissing", "A volume claim of its does not exist", detail, _for_missing(case, name)
    )


def _for_missing(case: Case, name: ClaimName) -> Iterator[Suggestion]:
    here = [each.metadata for each in case.cluster.storage.claims.values()]
    if meant := closest(name.name, [each.name for each in here if each.namespace == name.namespace]):
        uses = [
            Operation(("spec", "volumes", index, "persistentVolumeClaim", "claimName"), meant)
            for index, each in enumerate(case.given.spec.volumes)
            if each.persistent_volume_claim == api.ClaimSource(name.name)
        ]
        alike = [each for each in case.alike if each.spec.volumes == case.given.spec.volumes]
        text = f"mount the claim {meant} in place of {name.name}"
        yield from dataclasses.replace(case, alike=alike).rewrite(text, *uses)
    spec = ClaimSpec(("ReadWriteOnce",), api.Resources({"storage": "1Gi"}))
    made = Create(PersistentVolumeClaim(named(name.name, name.namespace), spec))
    yield Suggestion(f"create the claim {name.name} (tried with 1Gi of the default class)", [made])


def _anew(claims: list[PersistentVolumeClaim]) -> list[Suggestion]:
    """For claims whose volumes no node can reach."""
    unbind = [Operation(("spec", "volumeName")), Operation(("metadata", "annotations", BIND_COMPLETED))]
    text = f"make the claim {listed(each.metadata.name for each in claims)} again, leaving its data behind"
    return [Suggestion(text, [Patch(each, unbind, recreates=True) for each in claims])] if claims else []


def _for_unbound(case: Case, claim: PersistentVolumeClaim) -> list[Suggestion]:
    classes, name, options = case.cluster.storage.classes, claim.metadata.name, list[Suggestion]()
    kind = classes.get(claim.class_name)
    if kind is None:
        meant = closest(claim.class_name, classes)
        for each in [meant] if meant else [each.key for each in classes.values() if each.provisions][:2]:
            changed = Patch(claim, [Operation(("spec", "storageClassName"), each)], recreates=True)
            options.append(Suggestion(f"give the claim {name} the StorageClass {each}", [changed]))
    if 0 < (largest := _largest(case, claim)) < claim.size:
        size = Operation(("spec", "resources", "requests", "storage"), shown(MEMORY, largest))
        options.append(Suggestion(f"lower the claim {name} to {size.value}", [Patch(claim, [size], True)]))
    if not (kind and kind.provisions):
        spec = VolumeSpec(
            access_modes=claim.spec.access_modes,
            capacity={"storage": shown(MEMORY, claim.size)},
            claim_ref=ClaimReference(claim.metadata.namespace, name),
            storage_class_name=claim.class_name,
            volume_mode=claim.spec.volume_mode,
        )
        made = Create(PersistentVolume(named(f"{claim.metadata.namespace}-{name}"), spec))
        options.append(
            Suggestion(f"create a PersistentVolume of {spec.capacity['storage']} for {name}", [made])
        )
    return options


def _largest(case: Case, claim: PersistentVolumeClaim) -> int:
    """Of the volumes that are free in its class, or could be made."""
    storage = case.cluster.storage
    sizes = [each.size for each in storage.available(claim.class_name)]
    return max([0, *sizes, *[each.largest for each in storage.capacities.on(claim.class_name)]])


def _wants(case: Case, claim: PersistentVolumeClaim) -> str:
    kind = f"of class {claim.class_name}" if claim.class_name else "with no class"
    wants = f"{claim.metadata.name} asks for {shown(MEMORY, claim.size)} {kind}"
    largest = _largest(case, claim)
    return (
        f"{wants}, where the largest free is {shown(MEMORY, largest)}" if 0 < largest < claim.size else wants
    )


def _place(volume: PersistentVolume) -> str:
    required = volume.spec.node_affinity.required
    terms = required.node_selector_terms if required else ()
    places = [
        listed(wording(Requirement.of(each)) for each in (*term.match_expressions, *term.match_fields))
        for term in terms
    ]
    return listed(places, last="or")
