"""Carries out the edits in `berth explain`'s JSON, as a user would."""

import copy
import json
import subprocess

from berth.sandbox.binaries import binary
from tests.support import claims as c
from tests.support import objects as o


def patched(manifest, patch, kubeconfig):
    """By kubectl, with no server."""
    command = ["patch", "--local", "-f", "-", "--type=json", "-o", "json", "-p", json.dumps(patch)]
    output = subprocess.check_output(
        [binary("kubectl"), f"--kubeconfig={kubeconfig}", *command], input=json.dumps(manifest), text=True
    )
    return json.loads(output)


def with_limit(config_map, edit):
    tree = json.loads(config_map["data"]["queues.yaml"])
    queue = tree["partitions"][0]
    for name in edit["queue"].split("."):
        (queue,) = [each for each in queue["queues"] if each["name"] == name]
    if "user" in edit:
        (limit,) = [each for each in queue["limits"] if edit["user"] in each["users"]]
        limit["maxresources"] = {"vcore": edit["max"]["cpu"]}
    elif "max" in edit:
        queue["resources"]["max"] = {"vcore": edit["max"]["cpu"]}
    else:
        queue["maxapplications"] = edit["maxApplications"]
    return config_map | {"data": {"queues.yaml": json.dumps(tree)}}


def new_nodes(objects, edit):
    """Uncordoned and healthy, with their devices."""
    like = edit["like"]
    for name in [f"more-{number}" for number in range(edit["count"])]:
        for each in map(copy.deepcopy, objects):
            if (each["kind"], each["metadata"]["name"]) == ("Node", like):
                each["metadata"] = {"name": name, "labels": each["metadata"]["labels"] | {o.HOST: name}}
                yield each | {"spec": {}}
            elif each["kind"] == "ResourceSlice" and each["spec"]["nodeName"] == like:
                yield c.resource_slice(name, each["spec"]["devices"])


def completed(manifest):
    """With what only the user can know."""
    if manifest["kind"] == "PersistentVolume":
        manifest["spec"]["hostPath"] = {"path": "/data"}
    return manifest
