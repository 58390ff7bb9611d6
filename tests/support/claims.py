"""Short ways to write volumes, devices and the claims on them."""

import msgspec

from tests.support import objects as o

CSI, GPUS = "disk.example.com", "gpu.example.com"
STORAGE, RESOURCE = "storage.k8s.io/v1", "resource.k8s.io/v1"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
STATIC = "kubernetes.io/no-provisioner"


def plain(struct):
    return msgspec.json.decode(msgspec.json.encode(struct))


def storage_class(name, provisioner=CSI, mode="WaitForFirstConsumer", **fields):
    return o.manifest(
        STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields
    )


def volume(name, class_name, size="1Gi", where=None, mode="ReadWriteOnce", labels=None, source=None, **spec):
    """`where` is a (key, operator, value...) requirement on nodes."""
    spec |= {"storageClassName": class_name, "capacity": {"storage": size}, "accessModes": [mode]}
    spec |= source or {"csi": {"driver": CSI, "volumeHandle": name}}
    spec |= {"nodeAffinity": {"required": o.on_nodes(where)}} if where else {}
    return o.manifest("v1", "PersistentVolume", name, labels=labels, spec=spec, status={"phase": "Available"})


def volume_claim(name, class_name, size="1Gi", mode="ReadWriteOnce", **spec):
    spec |= {
        "storageClassName": class_name,
        "accessModes": [mode],
        "resources": {"requests": {"storage": size}},
    }
    return o.manifest("v1", "PersistentVolumeClaim", name, "default", spec=spec)


def bound(name, mode="ReadWriteOnce", **fields):
    """A volume and a claim of one name, bound to each other."""
    claim = volume_claim(name, "", mode=mode, volumeName=name)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [volume(name, "", mode=mode, claimRef={"namespace": "default", "name": name}, **fields), claim]


def mounting(name, *claims, **fields):
    volumes = [
        {"name": f"v{i}", "persistentVolumeClaim": {"claimName": claim}} for i, claim in enumerate(claims)
    ]
    return o.pod(name, volumes=volumes, **{"cpu": "10m", **fields})


def csi_node(name, limit, driver=CSI, **fields):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return o.manifest(STORAGE, "CSINode", name, spec={"drivers": drivers}, **fields)


def attachment(volume_name, node):
    spec = {"attacher": CSI, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return o.manifest(STORAGE, "VolumeAttachment", f"{volume_name}-{node}", spec=spec)


def capacity_tracking():
    return o.manifest(STORAGE, "CSIDriver", CSI, spec={"storageCapacity": True})


def capacity(node, class_name, size):
    fields = {
        "storageClassName": class_name,
        "capacity": size,
        "nodeTopology": {"matchLabels": {o.HOST: node}},
    }
    return o.manifest(STORAGE, "CSIStorageCapacity", f"{class_name}-{node}", "default", **fields)


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *expressions, **spec):
    return o.manifest(
        RESOURCE,
        "DeviceClass",
        name,
        spec={"selectors": selectors(f'device.driver == "{GPUS}"', *expressions), **spec},
    )


def device(name, memory="80Gi", fields=None, **attributes):
    typed = {
        key: value
        if isinstance(value, dict)
        else {{int: "int", bool: "bool", str: "string"}[type(value)]: value}
        for key, value in attributes.items()
    }
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}, **(fields or {})}


def resource_slice(node, devices=2, name=None, generation=1, slices=1, **reach):
    """For one node, unless `reach` says otherwise; then `node` only names the pool."""
    devices = [device(f"d{i}", index=i) for i in range(devices)] if isinstance(devices, int) else devices
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": GPUS, "pool": pool, "devices": devices, **(reach or {"nodeName": node})}
    return o.manifest(RESOURCE, "ResourceSlice", name or node, spec=spec)


def wanting(*expressions, **fields):
    return {"deviceClassName": "gpu", "selectors": selectors(*expressions), **fields}


def device_claim(name, *requests, **fields):
    """A request is the fields of an exact one, or a list of such alternatives."""
    named = [
        {"name": f"r{i}"}
        | (
            {"firstAvailable": [{"name": f"a{j}", **one} for j, one in enumerate(each)]}
            if isinstance(each, list)
            else {"exactly": each}
        )
        for i, each in enumerate(requests or [wanting()])
    ]
    return o.manifest(
        RESOURCE, "ResourceClaim", name, "default", spec={"devices": {"requests": named, **fields}}
    )


def claim_template(name, *requests):
    return o.manifest(
        RESOURCE, "ResourceClaimTemplate", name, "default", spec={"spec": device_claim("", *requests)["spec"]}
    )


def claiming(name, *claims, field="resourceClaimName", **fields):
    return o.pod(
        name,
        resourceClaims=[{"name": f"c{i}", field: claim} for i, claim in enumerate(claims)],
        **{"cpu": "10m", **fields},
    )


def attribute(name):
    return f'device.attributes["{GPUS}"].{name}'


def made_for(pod_uid):
    """The metadata of a claim that serves a pod's extended resources."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": pod_uid, "controller": True}
    return {
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [owner],
    }


def shared_device(name, memory="80Gi", fields=None, **policy):
    capacity = {"memory": {"value": memory, **({"requestPolicy": policy} if policy else {})}}
    return device(name, fields={"allowMultipleAllocations": True, "capacity": capacity, **(fields or {})})


def share(memory, *expressions, **fields):
    return wanting(*expressions, capacity={"requests": {"memory": memory}}, **fields)


def counters(**values):
    return {name: {"value": str(value)} for name, value in values.items()}


def partition(name, size, counter_set="gpu", fields=None, **draws):
    """By default it draws `size` Gi of memory."""
    consumes = [{"counterSet": counter_set, "counters": counters(**draws or {"memory": f"{size}Gi"})}]
    return device(name, f"{size}Gi", {"consumesCounters": consumes, **(fields or {})}, size=size)


def sized(size, **fields):
    return wanting(f"{attribute('size')} == {size}", **fields)


def partitioned(node, devices, sets=None, apart=False, **reach):
    """The slices of a pool: one as in 1.34, or two with the counters `apart`, as later."""
    sets = sets or {"gpu": {"memory": "80Gi"}}
    shared = {"sharedCounters": [{"name": name, "counters": counters(**each)} for name, each in sets.items()]}
    first = resource_slice(node, devices, slices=1 + apart, **reach)
    where = {"allNodes": True} if "perDeviceNodeSelection" in reach else reach
    last = resource_slice(node, [], f"{node}-counters", slices=2, **where) if apart else first
    last["spec"] = {key: value for key, value in last["spec"].items() if value} | shared
    return [first, last] if apart else [first]


def taint_rule(name, selector, effect="NoSchedule", version="v1"):
    spec = {"taint": o.taint(name, effect), **({} if selector is None else {"deviceSelector": selector})}
    return o.manifest(f"resource.k8s.io/{version}", "DeviceTaintRule", name, spec=spec)


ATTACHED = {"bindsToNode": True, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}


def device_statuses(results, condition):
    """What a driver writes in `status.devices`."""
    true = {"type": condition, "status": "True", "reason": "Driver", "message": "so it is"}
    conditions = [true | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    keys = ("driver", "pool", "device", "shareID")
    return [{key: each[key] for key in keys if key in each} | {"conditions": conditions} for each in results]


def results_of(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
