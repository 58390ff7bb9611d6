"""A Deployment's ReplicaSet and pod, as large as controllers and a kubelet make them."""

import hashlib

from tests.support import objects as o

NAMESPACES = 50
_STARTED = "2025-01-01T00:00:00Z"
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def node_name(index):
    return f"node-{index:06}"


def particulars(index, nodes):
    """What sets a pod apart from its fellow replicas. Each is as long for one pod as for any other."""

    def address(network, number):
        return f"{network}.{100 + number // 22500 % 150}.{100 + number // 150 % 150}.{100 + number % 150}"

    return {
        "suffix": f"-r{index:07}",
        "node": node_name(index % nodes),
        "token": f"kube-api-access-{digest(f'token {index}')[:5]}",
        "container": f"containerd://{digest(f'container {index}')}",
        "pod_ip": address(10, index),
        "host_ip": address(172, index % nodes),
    }


def _template(number):
    app = f"service-{number}"
    labels = {"app": app, "tier": f"tier-{number % 4}", "pod-template-hash": digest(app)[:10]}
    settings = {"LOG_LEVEL": "info", "SERVICE_NAME": app, "DATABASE_URL": f"postgres://{app}-db:5432/main"}
    env = [{"name": name, "value": value} for name, value in settings.items()]
    env.append({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
    container = o.container(
        requests={"cpu": f"{50 + number % 20 * 10}m", "memory": f"{128 + number % 7 * 64}Mi"},
        image=f"registry.example.com/{app}:1.{number % 30}",
        env=env,
        ports=[{"name": "http", "containerPort": 8080}],
        volumeMounts=[{"name": "config", "mountPath": "/etc/service", "readOnly": True}],
        livenessProbe={"httpGet": {"path": "/healthz", "port": "http"}},
        readinessProbe={"httpGet": {"path": "/readyz", "port": "http"}},
    )
    spec = {"containers": [container], "volumes": [{"name": "config", "configMap": {"name": app}}]}
    return {"metadata": {"labels": labels, "annotations": {"prometheus.io/port": "8080"}}, "spec": spec}


def replica_set(number, replicas):
    template = _template(number)
    labels = template["metadata"]["labels"]
    name, namespace = f"{labels['app']}-{labels['pod-template-hash']}", f"team-{number % NAMESPACES}"
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return o.manifest("apps/v1", "ReplicaSet", name, namespace, labels, spec=spec)


def replica(owner, owner_uid, own):
    """`own` is the pod's particulars."""
    name, template = owner["metadata"]["name"], owner["spec"]["template"]
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": owner_uid}
    metadata = template["metadata"] | {
        "name": name + own["suffix"],
        "generateName": f"{name}-",
        "namespace": owner["metadata"]["namespace"],
        "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
    }
    sources = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    (container,) = template["spec"]["containers"]
    mounts = [
        *container["volumeMounts"],
        {"name": own["token"], "mountPath": _TOKEN_FOLDER, "readOnly": True},
    ]
    spec = {
        "nodeName": own["node"],
        "serviceAccountName": "default",
        "containers": [container | {"volumeMounts": mounts}],
        "volumes": [*template["spec"]["volumes"], {"name": own["token"], "projected": {"sources": sources}}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def running(pod, own):
    """The status that its kubelet would write."""
    (container,) = pod["spec"]["containers"]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {
        "name": container["name"],
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{digest(container['image'])}",
        "containerID": own["container"],
        "ready": True,
        "started": True,
        "state": {"running": {"startedAt": _STARTED}},
        "resources": container["resources"],
        "allocatedResources": container["resources"]["requests"],
        "volumeMounts": container["volumeMounts"],
    }
    return {
        "phase": "Running",
        "startTime": _STARTED,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _STARTED} for kind in kinds],
        "containerStatuses": [status],
        "hostIP": own["host_ip"],
        "hostIPs": [{"ip": own["host_ip"]}],
        "podIP": own["pod_ip"],
        "podIPs": [{"ip": own["pod_ip"]}],
    }
