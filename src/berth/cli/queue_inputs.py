"""The queues and their history, for the commands that only look."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from berth.cli import queue_flags
from berth.cli.terminal import note
from berth.dialects.yunikorn.config import last_good_queues, load_queues, queues_in
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.kinds import Kind, config_map_kind
from berth.model.queues import QueueConfig
from berth.quota import stored_history
from berth.quota.stored_history import StoredHistory


def queues_at(path: Path) -> QueueConfig:
    queues = load_queues(path)
    for setting in queues.no_effect:
        note(f"{path}: no effect: {setting}")
    return queues


class QueueInputs:
    """Says each thing once, though the dashboard asks again and again."""

    def __init__(self, args: argparse.Namespace, live: bool, has_other_source: bool) -> None:
        #: Why the queues' ConfigMap is not the one in force; empty if it is.
        self.trouble = ""
        self._file = queues_at(args.queues) if args.queues else None
        self._config_map: str | None = args.queues_configmap
        if self._config_map and not live:
            raise InputError("--queues-configmap needs a live cluster; with files, use --queues")
        has_history = live and (self._file or self._config_map or has_other_source)
        self._history = queue_flags.history(args.queues_history, self._config_map) if has_history else None
        if args.queues_history and not has_history:
            note("no effect: --queues-history (it needs queues, and a live cluster)")
        self.kinds = [config_map_kind(key) for key in (self._config_map, self._history) if key]
        self._said: set[str] = set()

    def config(self, found: Sequence[ConfigMap], unreadable: Mapping[Kind, str]) -> QueueConfig | None:
        """Like the scheduler, it falls back on the last good one."""
        if (key := self._config_map) is None:
            return self._file
        try:
            if (given := _named(key, found)) is None:
                raise InputError(f"ConfigMap {key}: {unreadable.get(self.kinds[0], 'it does not exist')}")
            config, self.trouble = queues_in(given, f"ConfigMap {key}"), ""
        except InputError as error:
            try:
                config = last_good_queues(_named(self._history, found) or ConfigMap(), key)
            except InputError:
                raise error from None
            self.trouble = str(error)
            self._note(f"{error}; using the last good queues, from ConfigMap {self._history}")
        for setting in config.no_effect:
            self._note(f"no effect: {setting}")
        return config

    def history(
        self, found: Sequence[ConfigMap], unreadable: Mapping[Kind, str], is_wanted: bool
    ) -> StoredHistory | None:
        """Its absence is worth a word only where it `is_wanted`."""
        if (key := self._history) is None:
            return None
        try:
            if (text := (_named(key, found) or ConfigMap()).data.get(stored_history.KEY)) is None:
                raise InputError(unreadable.get(self.kinds[-1], "there is none yet"))
            stored = stored_history.decode(text)
        except InputError as error:
            if is_wanted:
                self._note(f"no history of past use in ConfigMap {key}: {error}")
            return None
        if stored.omitted and is_wanted:
            self._note(
                f"the history in ConfigMap {key} had no room for its {stored.omitted:,} smallest entries"
            )
        return stored

    def _note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            note(text)


def _named(key: str | None, found: Sequence[ConfigMap]) -> ConfigMap | None:
    return next((each for each in found if each.key == key), None)
