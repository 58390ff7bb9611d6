"""Short ways to write volumes, devices and the claims on them."""

from tests.support import objects as o

CSI, GPUS = "disk.example.com", "gpu.example.com"
STORAGE, RESOURCE = "storage.k8s.io/v1", "resource.k8s.io/v1"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
STATIC = "kubernetes.io/no-provisioner"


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
