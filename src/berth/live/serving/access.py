"""Who is calling the HTTPS endpoint, and may they? The API server answers both."""

import hashlib
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
from aiohttp import web

from berth.live import logs
from berth.live.client.kubeconfig import Target
from berth.live.client.requests import ApiError, Client
from berth.model.base import Wire
from berth.state.columns import Cache

T = TypeVar("T")

_MASTERS, _AUTHENTICATED = "system:masters", "system:authenticated"
#: Callers must not be able to make Berth flood the API server, or queue without end.
MAX_REVIEWS_IN_FLIGHT = 64


@dataclass(frozen=True)
class AccessOptions:
    #: Where tokens and rights are reviewed. Without those, only `system:masters` certificates get in.
    authenticator: Target | None = None
    authorizer: Target | None = None
    #: Seconds for which each kind of answer is remembered.
    token_ttl: float = 10
    allowed_ttl: float = 10
    denied_ttl: float = 10
    #: Whether to take the authority for client certificates from the cluster, and to insist on that.
    looks_up_authority: bool = False
    needs_authority: bool = False


class _Caller(Wire):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _Verdict(Wire):
    authenticated: bool = False
    user: _Caller = _Caller()
    allowed: bool = False


class Review(Wire):
    status: _Verdict = _Verdict()


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Memory(Generic[T]):
    def __init__(self) -> None:
        self._answers: Cache[Hashable, tuple[float, T]] = Cache(4096)

    def recall(self, question: Hashable) -> T | None:
        found = self._answers.find(question)
        return found[1] if found and time.monotonic() < found[0] else None

    def remember(self, question: Hashable, answer: T, seconds: float) -> None:
        self._answers.keep(question, (time.monotonic() + seconds, answer))


class Access:
    def __init__(
        self, options: AccessOptions, authenticator: Client | None, authorizer: Client | None
    ) -> None:
        self._options = options
        self._authenticator = authenticator
        self._authorizer = authorizer
        self._tokens: _Memory[_Verdict] = _Memory()
        self._rights: _Memory[bool] = _Memory()
        self._in_flight = 0
        self._trouble = logs.Recurring("Cannot review a caller")

    async def check(self, request: web.BaseRequest) -> None:
        """Raises RefusedError unless the caller may make this request."""
        caller = _certified(request) or await self._bearer(request)
        verb = request.method.lower()
        if _MASTERS not in caller.groups and not await self._may(caller, verb, request.path):
            raise RefusedError(403, f"forbidden: User {caller.username!r} cannot {verb} this path")

    async def _bearer(self, request: web.BaseRequest) -> _Caller:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip() or self._authenticator is None:
            return _Caller("system:anonymous", groups=("system:unauthenticated",))
        if not token.isascii():
            raise RefusedError(401, "Unauthorized")
        digest = hashlib.sha256(token.encode()).digest()
        verdict = self._tokens.recall(digest)
        if verdict is None:
            path = "/apis/authentication.k8s.io/v1/tokenreviews"
            verdict = await self._review(self._authenticator, path, {"token": token.strip()}, 401)
            self._tokens.remember(digest, verdict, self._options.token_ttl)
        if not verdict.authenticated:
            raise RefusedError(401, "Unauthorized")
        return verdict.user

    async def _may(self, caller: _Caller, verb: str, path: str) -> bool:
        if self._authorizer is None or not path.isascii():
            return False
        who = {"user": caller.username, "uid": caller.uid, "groups": caller.groups, "extra": caller.extra}
        spec = {**who, "nonResourceAttributes": {"verb": verb, "path": path}}
        question = hashlib.sha256(msgspec.json.encode(spec)).digest()
        allowed = self._rights.recall(question)
        if allowed is None:
            reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            allowed = (await self._review(self._authorizer, reviews, spec, 500)).allowed
            ttl = self._options.allowed_ttl if allowed else self._options.denied_ttl
            self._rights.remember(question, allowed, ttl)
        return allowed

    async def _review(self, client: Client, path: str, spec: object, status_on_failure: int) -> _Verdict:
        if self._in_flight >= MAX_REVIEWS_IN_FLIGHT:
            raise RefusedError(429, "too many requests")
        self._in_flight += 1
        try:
            return msgspec.json.decode(await client.request("POST", path, {"spec": spec}), type=Review).status
        except (ApiError, msgspec.DecodeError) as error:
            self._trouble.happened(err=str(error))
            raise RefusedError(status_on_failure, "the API server could not be asked about you") from None
        finally:
            self._in_flight -= 1


def _certified(request: web.BaseRequest) -> _Caller | None:
    """TLS has verified the certificate, if there is one."""
    certificate = request.get_extra_info("peercert") or {}
    subject = [pair for part in certificate.get("subject", ()) for pair in part]
    names = [value for key, value in subject if key == "commonName"]
    groups = [value for key, value in subject if key == "organizationName"]
    return _Caller(names[-1], groups=(*groups, _AUTHENTICATED)) if names else None
