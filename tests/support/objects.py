"""Short ways to write Kubernetes objects."""

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/gpu"
GANG = "scheduling.x-k8s.io/pod-group"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def manifest(api_version, kind, name, namespace=None, labels=None, annotations=None, **fields):
    given = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    metadata = {key: value for key, value in given.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu="4", memory="16Gi", labels=None, extra=None, **spec):
    room = {"cpu": cpu, "memory": memory, "pods": "110", **(extra or {})}
    status = {"capacity": room, "allocatable": room}
    return manifest("v1", "Node", name, labels={HOST: name, **(labels or {})}, spec=spec, status=status)


def container(name="main", requests=None, **fields):
    requests = requests or {}
    limits = {resource: amount for resource, amount in requests.items() if "/" in resource}
    return {"name": name, "image": "app:1", "resources": {"requests": requests, "limits": limits}, **fields}


def pod(name, cpu="1", memory=None, labels=None, extra=None, namespace="default", annotations=None, **spec):
    requests = {key: value for key, value in {"cpu": cpu, "memory": memory, **(extra or {})}.items() if value}
    spec = {"containers": [container(requests=requests)], "terminationGracePeriodSeconds": 0, **spec}
    return manifest("v1", "Pod", name, namespace, labels, annotations, spec=spec)


def workload(kind, name, pod_spec=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec or pod("")["spec"]}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": labels}}
    return manifest(
        "batch/v1" if kind == "Job" else "apps/v1",
        kind,
        name,
        spec={"template": template, **selector, **spec},
    )


def namespace(name, **labels):
    return manifest("v1", "Namespace", name, labels=labels)


def service(name, **selector):
    return manifest("v1", "Service", name, "default", spec={"selector": selector, "ports": [{"port": 80}]})


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def budget(name, allowed, **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", name, "default", spec=spec, status=status)


def pod_group(name, minimum, annotations=None, **spec):
    spec = {"minMember": minimum, **spec}
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, "default", None, annotations, spec=spec)


def member(group, name, cpu="1", labels=None, **fields):
    return pod(name, cpu, labels={GANG: group, **(labels or {})}, **fields)


def members(group, count, cpu="1", **fields):
    return [member(group, f"{group}-{index}", cpu, **fields) for index in range(count)]


def gang(name, size, cpu="1", **fields):
    return [pod_group(name, size), *members(name, size, cpu, **fields)]


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


def term(topology_key, **labels):
    return {"topologyKey": topology_key, "labelSelector": {"matchLabels": labels}}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(topology_key, when="DoNotSchedule", **labels):
    return [{"maxSkew": 1, "whenUnsatisfiable": when, **term(topology_key, **labels)}]


def on_nodes(*expressions, field="matchExpressions"):
    """A node selector of one term, from (key, operator, value...) tuples."""
    requirements = [
        {"key": key, "operator": operator, "values": values} for key, operator, *values in expressions
    ]
    return {"nodeSelectorTerms": [{field: requirements}]}


def configuration(**fields):
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", **fields}


def profile(**args_by_plugin):
    return {"pluginConfig": [{"name": name, "args": args} for name, args in args_by_plugin.items()]}
