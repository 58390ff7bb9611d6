"""Short ways to write YuniKorn's queues, and pods for them."""

import json

from berth.dialects.yunikorn.config import queues_in
from berth.model.api import ConfigMap
from tests.support import objects as o

Y = "yunikorn.apache.org/"


def queue(name, *children, guaranteed=None, most=None, properties=None, **fields):
    """A bare number stands for that many vcores."""
    bounds = {"guaranteed": guaranteed, "max": most}
    resources = {
        key: n if isinstance(n, dict) else {"vcore": n} for key, n in bounds.items() if n is not None
    }
    return {
        "name": name,
        "queues": children,
        "resources": resources,
        "properties": properties or {},
        **fields,
    }


def tree(*children, root=None, **partition):
    top = queue("root", *children, **{"submitacl": "*", **(root or {})})
    return {"partitions": [{"name": "default", "queues": [top], **partition}]}


def parsed(config):
    text = config if isinstance(config, str) else json.dumps(config)
    return queues_in(ConfigMap(data={"queues.yaml": text}), "test")


def pod(name, leaf, cpu="1", app=None, user=None, groups=(), labels=None, annotations=None, **fields):
    labels = {"queue": leaf and f"root.{leaf}", "applicationId": app, **(labels or {})}
    signature = {f"{Y}user.info": json.dumps({"user": user, "groups": groups})} if user else {}
    labels = {key: value for key, value in labels.items() if value}
    return o.pod(name, cpu, labels=labels, annotations=signature | (annotations or {}), **fields)


def pods(leaf, count, cpu="1", prefix=None, **fields):
    return [pod(f"{prefix or leaf}{index}", leaf, cpu, **fields) for index in range(count)]


def group(name, minimum, cpu="1", **fields):
    return {"name": name, "minMember": minimum, "minResource": {"cpu": cpu}, **fields}


def task(name, app, role, cpu="1", groups=None, parameters=None, leaf="a", **fields):
    notes = {
        "task-group-name": role,
        "task-groups": groups and json.dumps(groups),
        "schedulingPolicyParameters": parameters,
    }
    return pod(name, leaf, cpu, app, annotations={Y + key: n for key, n in notes.items() if n}, **fields)


def driver(app="spark", executors=3, **fields):
    """It starts alone, and would create its executors once it runs."""
    groups = [group("driver", 1), group("executor", executors, "2")]
    return task(f"{app}-driver", app, "driver", "1", groups, **fields)


def executors(count, app="spark", cpu="2", **fields):
    return [task(f"{app}-exec{index}", app, "executor", cpu, **fields) for index in range(count)]
