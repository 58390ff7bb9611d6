"""Wins and keeps the lease, on a thread and connections of its own, so that no scheduling delays it."""

import asyncio
import contextlib
import math
import os
import random
import threading
import time
from typing import NoReturn

import msgspec

from berth.config.election import JITTER, Election
from berth.live import logs
from berth.live.client.kubeconfig import Target
from berth.live.client.requests import ApiError, Client, RateLimit
from berth.live.election.lease import Lease

_FAILURES = (ApiError, TimeoutError, msgspec.DecodeError)


class Leadership:
    def __init__(self, target: Target, election: Election) -> None:
        self.election = election
        self.won = asyncio.Event()
        #: False while the lease can be neither read nor taken, so that this replica could not take over.
        self.reachable = False
        self._target = target
        self._name = f"{election.namespace}/{election.name}"
        self._valid_until = -math.inf
        self._main = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._releases = False
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)
        self._trouble = logs.Recurring("Cannot read or write the lease; retrying")

    def start(self) -> None:
        self._thread.start()

    def is_held(self) -> bool:
        """Asked before every write, since a process that was frozen may run before this thread does."""
        return time.monotonic() < self._valid_until

    async def stop(self, release: bool) -> None:
        if self._thread.ident is None:
            return
        self._releases = release
        self._loop.call_soon_threadsafe(self._stopping.set)
        await asyncio.to_thread(self._thread.join, self.election.renew_deadline)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._campaign())
        except Exception as fault:
            logs.error("Leader election failed", fault)
            os._exit(1)

    async def _campaign(self) -> None:
        async with Client(self._target, RateLimit(qps=-1)) as client:
            lease = Lease(client, self.election)
            logs.info(0, "Attempting to acquire leader lease", lease=self._name, identity=lease.identity)
            holding = asyncio.create_task(self._hold(lease))
            stopping = asyncio.create_task(self._stopping.wait())
            await asyncio.wait([holding, stopping], return_when=asyncio.FIRST_COMPLETED)
            holding.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await holding
            self._valid_until = -math.inf
            if self._releases:
                await self._release(lease)

    async def _hold(self, lease: Lease) -> None:
        election, leader = self.election, ""
        while not await self._try(lease, election.renew_deadline):
            if lease.holder != leader:
                leader = lease.holder
                logs.info(0, "Standing by", lease=self._name, leader=leader)
            await asyncio.sleep(election.retry_period * (1 + JITTER * random.random()))
        logs.info(0, "Successfully acquired lease", lease=self._name)
        self._main.call_soon_threadsafe(self.won.set)
        renewed = True
        while True:
            spent = election.renew_deadline - self._time_left()
            # After a failure there is less time left, and one more try may save a failover.
            pause = election.retry_period - spent if renewed else election.retry_period / 4
            await asyncio.sleep(min(pause, self._time_left()))
            renewed = await self._try(lease, min(election.renew_deadline / 2, self._time_left()))
            if lease.holder != lease.identity:
                self._abdicate(f"it is held by {lease.holder or 'nobody'}")

    def _time_left(self) -> float:
        if not self.is_held():
            self._abdicate("it was not renewed in time")
        return self._valid_until - time.monotonic()

    async def _try(self, lease: Lease, seconds: float) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                held = await lease.claim()
        except _FAILURES as error:
            # A conflict is only another candidate getting there first.
            if not (isinstance(error, ApiError) and error.code == 409):
                self.reachable = self.is_held()
                self._trouble.happened(lease=self._name, err=str(error) or "timed out")
            return False
        self.reachable = True
        self._trouble.ended()
        if held:
            self._valid_until = began + self.election.renew_deadline
        return held

    async def _release(self, lease: Lease) -> None:
        try:
            async with asyncio.timeout(self.election.renew_deadline / 2):
                await lease.release()
        except _FAILURES as error:
            if self.won.is_set():
                logs.warning("Cannot release the lease", lease=self._name, err=str(error) or "timed out")

    def _abdicate(self, why: str) -> NoReturn:
        """Nothing is worth finishing: another leader may already be deciding."""
        self._valid_until = -math.inf
        logs.warning("Leaderelection lost", lease=self._name, why=why)
        os._exit(1)
