"""What a Job does when its pods fail."""

from berth.model.base import ApiObject, Wire
from berth.model.kinds import Kind

_DEFAULT_BACKOFF_LIMIT = 6


class ConditionPattern(Wire):
    type: str = ""
    status: str = "True"


class FailureRule(Wire):
    action: str = ""
    on_pod_conditions: tuple[ConditionPattern, ...] = ()


class FailurePolicy(Wire):
    rules: tuple[FailureRule, ...] = ()


class RetrySpec(Wire):
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()


class RetryStatus(Wire):
    failed: int = 0


class JobRetries(ApiObject):
    """That part of a Job."""

    spec: RetrySpec = RetrySpec()
    status: RetryStatus = RetryStatus()

    def failure_by_eviction(self, pods: int) -> str:
        """Why the eviction of so many of its pods would fail it, or an index of it. Empty if it would not."""
        spec, evicted = self.spec, ConditionPattern("DisruptionTarget")
        action = next(
            (e.action for e in spec.pod_failure_policy.rules if evicted in e.on_pod_conditions), "Count"
        )
        if action != "Count":
            return (
                "" if action == "Ignore" else f"its podFailurePolicy answers DisruptionTarget with {action}"
            )
        if spec.backoff_limit_per_index == 0:
            return "its backoffLimitPerIndex is 0"
        if spec.backoff_limit is None and spec.backoff_limit_per_index is not None:
            return ""
        limit, failed = (
            _DEFAULT_BACKOFF_LIMIT if spec.backoff_limit is None else spec.backoff_limit,
            self.status.failed,
        )
        if failed + pods <= limit:
            return ""
        return (
            f"{pods:,} pods would count against its backoffLimit of {limit:,}"
            + f", after {failed:,}" * bool(failed)
        )


JOB_RETRIES = Kind(JobRetries, "batch/v1", "jobs", needs_extra_rights=True)
