"""A real control plane, a blocking client for it, and schedulers to run against it."""

import contextlib
import http.client
import json
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from berth.sandbox.binaries import binary
from berth.sandbox.plane import LOOPBACK, Child, ControlPlane, free_port
from tests.support import objects as o
from tests.support.in_force import IN_FORCE

CLUSTER_SCOPED = {
    "ClusterRole", "ClusterRoleBinding", "Namespace", "Node", "PriorityClass", "RuntimeClass",
    "PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment", "DeviceClass",
    "ResourceSlice", "DeviceTaintRule", "CustomResourceDefinition", "FlowSchema",
    "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding",
}  # fmt: skip
DEPLOY = Path(__file__).parents[2] / "deploy"
SCHEDULER_USER = "system:kube-scheduler"


class RefusedError(Exception):
    pass


def eventually(condition, seconds=30, every=0.02):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(every)
    return value


def shipped(name):
    return list(filter(None, yaml.safe_load_all((DEPLOY / name).read_text())))


def granted(name, rules, user):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    version, subjects = "rbac.authorization.k8s.io/v1", [{"kind": "User", "name": user}]
    return [
        o.manifest(version, "ClusterRole", name, rules=rules),
        o.manifest(version, "ClusterRoleBinding", name, roleRef=role, subjects=subjects),
    ]


def collection(manifest):
    version, name = manifest["apiVersion"], manifest["kind"].lower()
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    plural = f"{name}es" if name.endswith("s") else f"{name[:-1]}ies" if name.endswith("y") else f"{name}s"
    if manifest["kind"] in CLUSTER_SCOPED:
        return f"{root}/{plural}"
    return f"{root}/namespaces/{manifest['metadata'].get('namespace', 'default')}/{plural}"


def address(manifest):
    return f"{collection(manifest)}/{manifest['metadata']['name']}"


class Running(Child):
    """A scheduler's process."""

    port = 0

    def get(self, path, context=None, headers=None):
        """The status and text of a reply from its HTTPS port; status 0 while it is not listening."""
        if context is None:
            context = ssl.create_default_context()
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with contextlib.closing(http.client.HTTPSConnection(LOOPBACK, self.port, context=context)) as link:
            try:
                link.request("GET", path, headers=headers or {})
            except ConnectionRefusedError:
                return 0, ""
            reply = link.getresponse()
            return reply.status, reply.read().decode()

    def ready(self):
        eventually(lambda: self.get("/readyz")[0] == 200 or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def logged(self, text):
        return text in self.log.read_text()


class Api:
    def __init__(self, plane: ControlPlane):
        self.plane = plane
        self.children = contextlib.ExitStack()
        self.created = []
        self.schedulers = []
        self._links = threading.local()

    def call(self, method, path, body=None, impersonating=None):
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        media = patch if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.plane.tokens['admin']}", "Content-Type": media}
        headers |= impersonating or {}
        if not hasattr(self._links, "link"):
            trust = ssl.create_default_context(cafile=self.plane.authority)
            self._links.link = http.client.HTTPSConnection(
                LOOPBACK, self.plane.port, context=trust, timeout=90
            )
        self._links.link.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        reply = self._links.link.getresponse()
        text = reply.read()
        if reply.status >= 300:
            raise RefusedError(f"{reply.status} {text.decode()}")
        return json.loads(text)

    def refusal(self, method, path, body=None, impersonating=None):
        try:
            self.call(method, path, body, impersonating)
        except RefusedError as error:
            return str(error)
        return ""

    def find(self, path):
        """What a GET gives, or None if it is refused."""
        with contextlib.suppress(RefusedError):
            return self.call("GET", path)

    def restart(self, while_down=lambda: None):
        self.plane.stop()
        while_down()
        self.plane.start()
        self._links = threading.local()

    def create(self, *manifests):
        """In order. Each is in force before the next is made."""
        self.created += manifests
        return [self._create(each) for each in manifests]

    def create_many(self, manifests):
        """In any order, but after those of them that others may depend on."""
        manifests = list(manifests)
        early = {id(each): self.create(each)[0] for each in manifests if each["kind"] in IN_FORCE}
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda each: early.get(id(each)) or self.create(each)[0], manifests))

    def _create(self, manifest):
        stored = self.call("POST", collection(manifest), manifest)
        if in_force := IN_FORCE.get(manifest["kind"]):
            eventually(lambda: in_force(self, stored))
        return stored

    def get(self, manifest):
        return self.call("GET", address(manifest))

    def delete(self, manifest):
        with contextlib.suppress(RefusedError):
            self.call("DELETE", f"{address(manifest)}?gracePeriodSeconds=0")

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.call("GET", "/api/v1/pods")["items"]}

    def claims(self, namespace="default"):
        path = f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims"
        items = (self.find(path) or {"items": []})["items"]
        return {
            each["metadata"]["name"]: each | {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
            for each in items
        }

    def token(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def controllers(self, *names):
        return self.children.enter_context(self.plane.controllers(*names))

    def bound(self):
        return {
            name: pod["spec"]["nodeName"] for name, pod in self.pods().items() if "nodeName" in pod["spec"]
        }

    def condition(self, name, kind="PodScheduled", namespace="default"):
        conditions = self.get(o.pod(name, namespace=namespace))["status"].get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {})

    def events(self, name):
        return self.call("GET", f"/apis/events.k8s.io/v1/events?fieldSelector=regarding.name%3D{name}")[
            "items"
        ]

    def berth(self, *flags, env=None, kubeconfig=None):
        """By default with the rights of the stock kube-scheduler, and no more, and with no election."""
        connection = [] if env else [f"--kubeconfig={kubeconfig or self.plane.kubeconfig(SCHEDULER_USER)}"]
        election = [] if any("--leader-elect" in str(each) for each in flags) else ["--leader-elect=false"]
        return self._start([sys.executable, "-m", "berth", "run", *connection, *election], flags, env)

    def berth_whose_step_is(self, statement, *flags):
        """For what no input should be able to cause."""
        program = (
            "import runpy\nfrom berth.engine.scheduler import Scheduler\n"
            f"def step(self, now):\n    {statement}\n"
            "Scheduler.step = step\nrunpy.run_module('berth', run_name='__main__')"
        )
        connection = f"--kubeconfig={self.plane.kubeconfig(SCHEDULER_USER)}"
        return self._start([sys.executable, "-c", program, "run", connection], flags)

    def kube_scheduler(self, *flags, **config):
        path = self.plane.folder / f"config-{len(self.schedulers)}.json"
        connection = {"kubeconfig": str(self.plane.kubeconfig()), "qps": 5000, "burst": 5000}
        config = {"clientConnection": connection, "leaderElection": {"leaderElect": False}, **config}
        path.write_text(json.dumps(o.configuration(**config)))
        return self._start([binary("kube-scheduler"), f"--config={path}"], flags)

    def _start(self, program, flags, env=None):
        port = free_port()
        argv = [*program, f"--bind-address={LOOPBACK}", f"--secure-port={port}", *flags]
        running = self.children.enter_context(Running(argv, self.plane.folder / f"scheduler-{port}.log", env))
        running.port = port
        self.schedulers.append(running)
        return running

    def clean_up(self):
        """Leaves the control plane as the next test expects it. Namespaces cannot go without a controller."""
        self.children.close()
        for each in reversed(self.created):
            if each["kind"] not in ("Pod", "Namespace"):
                self.delete(each)
        for space in {"default"} | {each["metadata"].get("namespace", "default") for each in self.created}:
            for claim in self.claims(space).values():
                self.refusal("PATCH", address(claim), {"metadata": {"finalizers": None}})
                self.delete(claim)
            for kind in ("pods", "events"):
                self.call("DELETE", f"/api/v1/namespaces/{space}/{kind}?gracePeriodSeconds=0")
