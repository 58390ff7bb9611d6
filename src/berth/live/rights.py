"""Says once, at the start, which rights gangs, queues and moves would need that Berth has not been given."""

import msgspec

from berth.framework.policy import Policy
from berth.live import logs
from berth.live.client.requests import Client
from berth.live.serving.access import Review

# By manifest: verb, group, resource and subresource.
_EXTRA_RIGHTS = {
    ("gangs", "deploy/gang-rights.yaml"): (
        ("watch", "scheduling.x-k8s.io", "podgroups", ""),
        ("patch", "scheduling.x-k8s.io", "podgroups", "status"),
    ),
    ("queues and task groups", "deploy/queue-rights.yaml"): (
        ("create", "", "pods", ""),
        ("watch", "scheduling.k8s.io", "priorityclasses", ""),
    ),
}
_FOR_MOVES = {("moves", "deploy/move-rights.yaml"): (("create", "", "pods", "eviction"),)}


async def report_missing_rights(client: Client, policy: Policy) -> None:
    missing = []
    for (feature, manifest), rights in {**_EXTRA_RIGHTS, **(_FOR_MOVES if policy.moves else {})}.items():
        lacking = [
            f"{verb} {resource}/{part}".rstrip("/")
            for verb, group, resource, part in rights
            if not await _may(
                client, {"verb": verb, "group": group, "resource": resource, "subresource": part}
            )
        ]
        missing += [f"{feature}: {', '.join(lacking)} (see {manifest})"] if lacking else []
    if missing:
        logs.info(0, "Some features would need more rights", missing="; ".join(missing))


async def _may(client: Client, attributes: dict[str, str]) -> bool:
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    reply = await client.request("POST", path, {"spec": {"resourceAttributes": attributes}}, is_write=False)
    return msgspec.json.decode(reply, type=Review).status.allowed
