"""The PodGroup kind, which gangs need and Kubernetes does not have."""

_COUNT = {"type": "integer"}
_SPEC = {
    "minMember": {"type": "integer", "minimum": 1},
    "minResources": {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}},
    "scheduleTimeoutSeconds": _COUNT,
}
_FIELDS = {
    "spec": {"type": "object", "properties": _SPEC},
    "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
}

DEFINITIONS_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
DEFINITION = {
    "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
    "spec": {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups", "shortNames": ["pg", "pgs"]},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
                    {"name": "MinMember", "type": "integer", "jsonPath": ".spec.minMember"},
                    {"name": "Running", "type": "integer", "jsonPath": ".status.running"},
                ],
                "schema": {"openAPIV3Schema": {"type": "object", "properties": _FIELDS}},
            }
        ],
    },
}
