"""Whether the API server acts on an object yet.

Its admission, authorization and routing each learn of new objects through a watch, some time after the write.
"""

from tests.support import objects as o

_RBAC = "/apis/rbac.authorization.k8s.io/v1"


def _admitted(api, namespace="default", **spec):
    """What a pod would be stored as; None if it would be refused."""
    path, pod = (
        f"/api/v1/namespaces/{namespace}/pods?dryRun=All",
        o.pod("probe", None, namespace=namespace, **spec),
    )
    return None if api.refusal("POST", path, pod) else api.call("POST", path, pod)


def _priority_class(api, stored):
    # The value tells it from an earlier class of the same name.
    pod = _admitted(api, priorityClassName=stored["metadata"]["name"])
    return pod and pod["spec"]["priority"] == stored.get("value", 0)


def _runtime_class(api, stored):
    return _admitted(api, runtimeClassName=stored["metadata"]["name"])


def _limit_range(api, stored):
    if not any("defaultRequest" in each for each in stored["spec"]["limits"]):
        return True
    pod = _admitted(api, stored["metadata"]["namespace"])
    return pod and "kubernetes.io/limit-ranger" in pod["metadata"].get("annotations", {})


def _definition(api, stored):
    spec = stored["spec"]
    return not api.refusal(
        "GET", f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
    )


def _binding(api, stored):
    role, namespace = stored["roleRef"], stored["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}/roles" if role["kind"] == "Role" else "/clusterroles"
    if api.refusal("GET", path := f"{_RBAC}{scope}/{role['name']}"):
        return True
    rule, subject = api.call("GET", path)["rules"][-1], stored["subjects"][-1]
    who = {
        "User": {"user": subject["name"]},
        "Group": {"groups": [subject["name"]]},
        "ServiceAccount": {"user": f"system:serviceaccount:{subject.get('namespace')}:{subject['name']}"},
    }[subject["kind"]]
    what = {"verb": rule["verbs"][0]}
    if "nonResourceURLs" in rule:
        asked = {"nonResourceAttributes": what | {"path": rule["nonResourceURLs"][0]}}
    else:
        what |= {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "namespace": namespace}
        asked = {"resourceAttributes": what | {"name": rule.get("resourceNames", [""])[0]}}
    review = api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": who | asked})
    return review["status"]["allowed"]


#: By kind. Each is given the client, and the object as it was stored.
IN_FORCE = {
    "PriorityClass": _priority_class,
    "RuntimeClass": _runtime_class,
    "LimitRange": _limit_range,
    "CustomResourceDefinition": _definition,
    "RoleBinding": _binding,
    "ClusterRoleBinding": _binding,
}
