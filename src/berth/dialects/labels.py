"""The labels and annotations that operators put on their pods."""

from berth.model.base import Metadata

JOBSET, LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
KUBEFLOW, KUEUE = "training.kubeflow.org/", "kueue.x-k8s.io/"

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
JOBSET_NAME, JOBSET_ROLE = f"{JOBSET}jobset-name", f"{JOBSET}replicatedjob-name"
JOBSET_JOB_INDEX = f"{JOBSET}job-index"
LWS_NAME, LWS_GROUP_INDEX, LWS_WORKER_INDEX = f"{LWS}name", f"{LWS}group-index", f"{LWS}worker-index"
RAY_CLUSTER, RAY_NODE_TYPE, RAY_GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
KUBEFLOW_JOB, KUBEFLOW_ROLE, KUBEFLOW_TYPE = (
    f"{KUBEFLOW}job-name",
    f"{KUBEFLOW}job-role",
    f"{KUBEFLOW}replica-type",
)
KUEUE_GROUP, KUEUE_WORKLOAD = f"{KUEUE}pod-group-name", f"{KUEUE}workload"
VOLCANO_TASK, VOLCANO_INDEX = "volcano.sh/task-spec", "volcano.sh/task-index"

#: The first of each that a pod has gives its role, its replica within the role, and its index within that.
ROLES = (JOBSET_ROLE, KUBEFLOW_TYPE, KUBEFLOW_ROLE, RAY_GROUP, VOLCANO_TASK, "spark-role")
REPLICAS = (JOBSET_JOB_INDEX, "ray.io/worker-group-replica-index")
INDEXES = (
    f"{KUBEFLOW}replica-index",
    VOLCANO_INDEX,
    JOB_INDEX,
    "ray.io/replica-host-index",
    f"{KUEUE}pod-group-pod-index",
    "apps.kubernetes.io/pod-index",
)

_KUBEFLOW_LEADERS = ("master", "launcher", "chief")
#: These mark the member that the others cannot do without.
LEADERS = {
    "spark-role": ("driver",),
    KUBEFLOW_ROLE: _KUBEFLOW_LEADERS,
    KUBEFLOW_TYPE: _KUBEFLOW_LEADERS,
    LWS_WORKER_INDEX: ("0",),
    RAY_NODE_TYPE: ("head",),
}


def leads(pod: Metadata) -> bool:
    return any(pod.labels.get(label, "").lower() in values for label, values in LEADERS.items())


def is_admitted_by_kueue(pod: Metadata) -> bool:
    return (
        KUEUE_WORKLOAD in pod.annotations or f"{KUEUE}podset" in pod.labels or f"{KUEUE}managed" in pod.labels
    )
