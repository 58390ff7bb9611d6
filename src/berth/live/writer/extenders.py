"""Calls HTTP extenders, in kube-scheduler's wire format."""

import asyncio
import ssl
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Self, TypeVar

import aiohttp
import msgspec

from berth.engine.actions import Consult
from berth.engine.changes import Advice, Change, Consulted
from berth.framework.extender import Extender
from berth.framework.plugin import MAX_SCORE
from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.live.writer import extender_replies as replies
from berth.live.writer.statuses import pod_path
from berth.model.base import InputError
from berth.model.pod import Pod

T = TypeVar("T")

MAX_REPLY_BYTES = 256 << 20
_MAX_EXTENDER_SCORE = 10


class _ExtenderError(Exception):
    pass


class Extenders:
    def __init__(self, client: Client, extenders: Sequence[Extender], nodes: Watcher) -> None:
        self._client = client
        self._nodes = nodes
        self._tls = {each: _tls_context(each) for each in extenders}
        self._binder = next((each for each in extenders if each.bind_verb), None)
        self._session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        self._calls: set[asyncio.Task[None]] = set()
        self._ignored = logs.Recurring("Going on without an extender's answer")
        if any(not each.knows_nodes and (each.filter_verb or each.prioritize_verb) for each in extenders):
            nodes.raw = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for call in self._calls:
            call.cancel()
        await self._session.close()

    def binder_for(self, pod: Pod) -> Extender | None:
        return self._binder if self._binder and self._binder.serves(pod.shape) else None

    async def bind(self, binder: Extender, pod: Pod, node: str) -> None:
        """Raises as the API server would: a call that got no answer may have bound the pod all the same."""
        self._client.check_leadership()
        body = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node}
        try:
            refusal = (await self._call(binder, binder.bind_verb, body, replies.Bound)).error
        except _ExtenderError as error:
            raise ApiError(503, str(error)) from None
        if refusal:
            raise ApiError(400, f"extender {binder.url}: {refusal}")

    def consult(self, action: Consult, deliver: Callable[[Change], None]) -> None:
        call = asyncio.create_task(self._consult(action, deliver))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def _consult(self, action: Consult, deliver: Callable[[Change], None]) -> None:
        try:
            outcome = Consulted(action, [await self._advise(action, pod) for pod in action.pods])
        except (_ExtenderError, ApiError) as error:
            outcome = Consulted(action, cause=str(error))
        except Exception as fault:
            logs.error("Internal error while calling an extender", fault)
            outcome = Consulted(action, cause=f"internal error: {fault!r}")
        deliver(outcome)

    async def _advise(self, action: Consult, pod: Pod) -> Advice:
        extenders, advice = [each for each in action.extenders if each.serves(pod.shape)], Advice()
        whole, nodes = await self._whole(pod), list(action.nodes)
        advice.victims = {node: [each.uid for each in pods] for node, pods in (action.victims or {}).items()}
        for extender in extenders:
            try:
                if advice.victims:
                    advice.victims = await self._preempt(extender, whole, action, advice.victims)
                elif nodes and extender.filter_verb:
                    advice.refusals |= await self._filter(extender, whole, nodes)
                    nodes = [each for each in nodes if each not in advice.refusals]
            except _ExtenderError as error:
                if not extender.ignorable:
                    raise
                self._ignored.happened(err=str(error))
        scorers = [each for each in extenders if each.prioritize_verb and len(nodes) > 1]
        for scores in await asyncio.gather(*[self._prioritize(each, whole, nodes) for each in scorers]):
            for node, score in scores:
                advice.scores[node] = advice.scores.get(node, 0) + score
        return advice

    async def _filter(self, extender: Extender, pod: msgspec.Raw, nodes: list[str]) -> dict[str, str]:
        reply = await self._call(
            extender, extender.filter_verb, self._about(extender, pod, nodes), replies.Filtered
        )
        if reply.error:
            raise _ExtenderError(f"extender {extender.url}: {reply.error}")
        admitted, reasons = reply.admitted(extender.knows_nodes), reply.reasons()
        return {
            each: reasons.get(each) or "node(s) were refused by an extender"
            for each in nodes
            if each not in admitted
        }

    async def _prioritize(
        self, extender: Extender, pod: msgspec.Raw, nodes: list[str]
    ) -> list[tuple[str, int]]:
        """As in kube-scheduler, a failure here is never the pod's."""
        try:
            body = self._about(extender, pod, nodes)
            scores = await self._call(extender, extender.prioritize_verb, body, replies.Scores)
        except _ExtenderError as error:
            self._ignored.happened(err=str(error))
            return []
        return [
            (each.host, each.score * extender.weight * MAX_SCORE // _MAX_EXTENDER_SCORE)
            for each in scores.root
        ]

    async def _preempt(
        self, extender: Extender, pod: msgspec.Raw, action: Consult, victims: Mapping[str, list[str]]
    ) -> dict[str, list[str]]:
        known = {each.uid: each for pods in (action.victims or {}).values() for each in pods}
        by_node = {}
        for node, uids in victims.items():
            pods = [
                {"UID": uid} if extender.knows_nodes else await self._victim(uid, known.get(uid))
                for uid in uids
            ]
            by_node[node] = {"Pods": pods, "NumPDBViolations": (action.violations or {}).get(node, 0)}
        body = {"Pod": pod, "NodeNameToMetaVictims" if extender.knows_nodes else "NodeNameToVictims": by_node}
        approved = (await self._call(extender, extender.preempt_verb, body, replies.Preemption)).uids()
        return {node: uids for node, uids in approved.items() if node in victims}

    def _about(self, extender: Extender, pod: msgspec.Raw, nodes: list[str]) -> object:
        if extender.knows_nodes:
            return {"Pod": pod, "Nodes": None, "NodeNames": nodes}
        stored = self._nodes.raw or {}
        items = [msgspec.Raw(stored[each]) for each in nodes if each in stored]
        return {"Pod": pod, "Nodes": {"metadata": {}, "items": items}, "NodeNames": None}

    async def _whole(self, pod: Pod) -> msgspec.Raw:
        """Berth keeps only the fields that it reads."""
        return msgspec.Raw(await self._client.request("GET", pod_path(pod)))

    async def _victim(self, uid: str, pod: Pod | None) -> object:
        try:
            if pod:
                return await self._whole(pod)
        except ApiError as error:
            if error.code != 404:
                raise
        return {"metadata": {"uid": uid}}

    async def _call(self, extender: Extender, verb: str, body: object, into: type[T]) -> T:
        url = f"{extender.url}/{verb}"
        try:
            async with self._session.post(
                url,
                data=msgspec.json.encode(body),
                headers={"Content-Type": "application/json"},
                ssl=self._tls[extender],
                server_hostname=extender.tls.server_name or None if url.startswith("https") else None,
                timeout=aiohttp.ClientTimeout(total=extender.timeout),
                allow_redirects=False,
            ) as reply:
                if reply.status != 200:
                    raise _ExtenderError(f"failed {verb} with extender at URL {url}, code {reply.status}")
                text = bytearray()
                async for chunk in reply.content.iter_any():
                    text += chunk
                    if len(text) > MAX_REPLY_BYTES:
                        raise _ExtenderError(
                            f"{url}: the reply is above the limit of {MAX_REPLY_BYTES >> 20} MiB"
                        )
            return replies.decode(text, into)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError, RecursionError) as error:
            raise _ExtenderError(f"{url}: {str(error) or 'timed out'}") from None


def _tls_context(extender: Extender) -> ssl.SSLContext:
    tls = extender.tls
    try:
        context = ssl.create_default_context(cadata=tls.authority.decode() or None)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not tls.verifies:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if tls.certificate:
            with tempfile.NamedTemporaryFile() as file:
                file.write(tls.certificate + b"\n" + tls.key)
                file.flush()
                context.load_cert_chain(file.name)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"extender {extender.url}: cannot load its tlsConfig: {error}") from None
    return context
