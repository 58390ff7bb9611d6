"""Short ways to write operators' jobs."""

from tests.support import objects as o


def template(cpu="1", labels=None, **spec):
    return {"metadata": {"labels": labels or {}}, "spec": o.pod("", cpu, **spec)["spec"]}


def replicated(name, size=1, cpu="1", replicas=1, after=None, **spec):
    """`after` maps earlier jobs to the status that each must reach."""
    job = {"parallelism": size, "completions": size, "template": template(cpu, **spec)}
    needs = [{"name": other, "status": status} for other, status in (after or {}).items()]
    return {"name": name, "replicas": replicas, "dependsOn": needs, "template": {"spec": job}}


def job_set(name, *jobs, annotations=None, **spec):
    spec = {"replicatedJobs": list(jobs), **spec}
    return o.manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, annotations=annotations, spec=spec)


def leader_worker_set(name, replicas, size, cpu="1", annotations=None, group=None, **spec):
    group = {"size": size, "workerTemplate": template(cpu), **(group or {})}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group, **spec}
    return o.manifest(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, annotations=annotations, spec=spec
    )


def ray_spec(cpu="1", autoscales=False, **group):
    workers = {"groupName": "gpu", "template": template(cpu), **group}
    return {
        "headGroupSpec": {"template": template()},
        "workerGroupSpecs": [workers],
        "enableInTreeAutoscaling": autoscales,
    }


def ray(kind, name, labels=None, **spec):
    return o.manifest("ray.io/v1", kind, name, labels=labels, spec=spec)


def roles(pod=None, **replicas):
    return {role: {"replicas": count, "template": pod or template()} for role, count in replicas.items()}


def kubeflow(kind, name, version="v1", **spec):
    return o.manifest(f"kubeflow.org/{version}", kind, name, spec=spec)


def step(job, name):
    """A runtime's job, with its container under the name that Trainer looks for."""
    job["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node"
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": name} if name else {}
    return job | {"template": job["template"] | {"metadata": {"labels": labels}}}


def runtime(name, *jobs, **spec):
    spec = {"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": list(jobs)}}, **spec}
    return o.manifest("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", name, spec=spec)


def train_job(name, runtime_name, **spec):
    spec = {"runtimeRef": {"name": runtime_name}, **spec}
    return o.manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", name, spec=spec)


def task(name, replicas, cpu="1", **fields):
    return {"name": name, "replicas": replicas, "template": template(cpu), **fields}


def volcano_job(name, *tasks, **spec):
    return o.manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"tasks": list(tasks), **spec})


def spark(name, **spec):
    spec = {"type": "Scala", "mode": "cluster", "driver": {}, "executor": {}, **spec}
    return o.manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, spec=spec)


def cron_job(name, **spec):
    job = {"spec": {"parallelism": 2, "template": template()}}
    return o.manifest("batch/v1", "CronJob", name, spec={"schedule": "@daily", "jobTemplate": job, **spec})
