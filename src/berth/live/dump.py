"""What SIGUSR2 logs: a comparison of the cache with the API's view, and the cache itself."""

from collections.abc import Iterable, Mapping

from berth.engine.inspect import SubQueue
from berth.engine.scheduler import Scheduler
from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.model import api
from berth.model.gangs import is_pause_pod
from berth.model.kinds import NODES, PODS
from berth.model.pod import Pod
from berth.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY
from berth.model.resources import PODS as POD_SLOTS
from berth.model.shape import DEFAULT_SCHEDULER
from berth.state.nodes import NodeInfo


async def compare_and_dump(scheduler: Scheduler, client: Client) -> None:
    logs.info(3, "Cache comparer started")
    try:
        await _compare(scheduler, client)
    except ApiError as error:
        logs.warning("Cannot compare the cache with the API server", err=str(error))
    logs.info(3, "Cache comparer finished")
    hosts = scheduler.view.cluster.nodes.by_name.values()
    logs.info(0, "Dump of cached NodeInfo", nodes="\n\n".join(map(_describe, hosts)))
    sizes = scheduler.view.counters.pending
    active, backoff = sizes[SubQueue.ACTIVE], sizes[SubQueue.BACKOFF]
    waiting = sizes[SubQueue.UNSCHEDULABLE] + sizes[SubQueue.GATED]
    logs.info(
        0,
        "Dump of scheduling queue",
        pods="\n".join(_lines(scheduler.view.pending_pods())),
        summary=f"activeQ:{active}; backoffQ:{backoff}; unschedulablePods:{waiting}",
    )


async def _compare(scheduler: Scheduler, client: Client) -> None:
    for kind in (NODES, PODS):
        stored = {
            found.key
            async for found, _ in Watcher(client, kind).objects()
            if not isinstance(found, api.Pod) or _is_cached(found, scheduler)
        }
        cached = set(scheduler.keys(kind.type))
        if stored != cached:
            differences = {f"missed{kind.name}s": stored - cached, f"redundant{kind.name}s": cached - stored}
            logs.info(0, "Cache mismatch", **{name: sorted(keys) for name, keys in differences.items()})


def _is_cached(pod: api.Pod, scheduler: Scheduler) -> bool:
    ours = (pod.spec.scheduler_name or DEFAULT_SCHEDULER) in scheduler.view.profiles
    return bool(pod.spec.node_name) or (
        ours and not is_pause_pod(pod) and pod.metadata.deletion_timestamp is None
    )


def _describe(host: NodeInfo) -> str:
    lines = [
        f"Node name: {host.name}",
        f"Deleted: {'false' if host.node else 'true'}",
        f"Requested Resources: {_resources(host.requested | {POD_SLOTS: 0})}",
        f"Allocatable Resources:{_resources(host.node.allocatable if host.node else {})}",
        f"Scheduled Pods(number: {len(host.pods)}):",
        *_lines(host.pods.values()),
    ]
    if host.held:
        lines += [f"Nominated Pods(number: {len(host.held)}):", *_lines(host.held.values())]
    return "\n".join(lines)


def _resources(amounts: Mapping[str, int]) -> str:
    fields = {
        "MilliCPU": CPU,
        "Memory": MEMORY,
        "EphemeralStorage": EPHEMERAL_STORAGE,
        "AllowedPodNumber": POD_SLOTS,
    }
    named = " ".join(f"{field}:{amounts.get(name, 0)}" for field, name in fields.items())
    others = " ".join(f"{name}:{amounts[name]}" for name in sorted(amounts.keys() - fields.values()))
    return f"&{{{named} ScalarResources:map[{others}]}}"


def _lines(pods: Iterable[Pod]) -> list[str]:
    return [
        f"name: {pod.name}, namespace: {pod.namespace}, uid: {pod.uid}, phase: {pod.phase}, "
        f"nominated node: {pod.nominated_node}"
        for pod in pods
    ]
