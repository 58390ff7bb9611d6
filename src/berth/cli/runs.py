"""Runs a simulation's setups, and shows what they came to."""

import argparse
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from berth import __version__
from berth.cli import recordings, variants
from berth.cli.progress import progress
from berth.cli.results import JsonOutput, print_comparison, print_playback, print_replay
from berth.cli.terminal import note, printable
from berth.model.base import InputError
from berth.model.words import listed
from berth.quota.survey import warnings
from berth.recording import caveats
from berth.recording.playback import Playback
from berth.recording.recording import Recording
from berth.simulate.manifests import Manifests
from berth.simulate.replay import Replay
from berth.simulate.scorecard import Scored, score
from berth.simulate.simulation import Setup

_OVER_TIME = (
    "Pods arrive and run as their annotations say, however long they wait. They start and stop at once, and "
    "an evicted pod that has a controller starts over.",
    "A pod that never started would have waited for longer than is counted here.",
)
_AT_REST = ("No pod says when it arrives or for how long it runs, so this is one instant, with no waits.",)


class Runs:
    """The input is loaded when this is made."""

    def __init__(
        self, manifests: Manifests, recording: Recording | None, setup: Setup, args: argparse.Namespace
    ) -> None:
        self._recording, self._args = recording, args
        self._setups = variants.variants(
            recordings.setup_for(recording, setup, args) if recording else setup, args
        )
        self._replays: Mapping[str, Replay]
        if recording:
            self._replays = recordings.playbacks(recording, manifests, self._setups, args)
        else:
            self._replays = {name: Replay(manifests, each) for name, each in self._setups.items()}
        #: Those in which Berth decides.
        self.own = [self._replays[name] for name in self._setups]

    def execute(self, remarks: Sequence[str]) -> None:
        """The `remarks` on the input go in the report too."""
        with ExitStack() as stack:
            as_json = JsonOutput(self._replays.values(), stack) if self._args.output == "json" else None
            for name, replay in self._replays.items():
                _run(replay, f" {printable(name)}" if len(self._replays) > 1 else "")
            later = dict.fromkeys(caveat for each in self.own for caveat in _caveats(each))
            for caveat in later:
                note(caveat)
            runs, unknown = score(self._replays), self._unknown()
            # First, since the reader of the output may stop early.
            if self._args.report:
                self._write_report(runs, [*unknown, *[e[0].upper() + e[1:] for e in (*remarks, *later)]])
            if as_json:
                self._print_json(as_json, runs, unknown)
            elif self._recording:
                print_playback(runs, self._subject(), unknown)
            elif len(runs) > 1:
                print_comparison(runs)
            else:
                print_replay(runs[0])
        if self._args.report:
            note(f"wrote {self._args.report}")

    def _subject(self) -> str:
        if self._recording:
            return f"{self._recording.name}: {caveats.described(self._recording)}"
        return listed([*["the live cluster"] * self._args.from_cluster, *self._args.paths])

    def _unknown(self) -> Sequence[str]:
        if self._recording:
            return caveats.caveats(self._recording, [each for each in self.own if isinstance(each, Playback)])
        return _OVER_TIME if self.own[0].timed else _AT_REST

    def _print_json(self, output: JsonOutput, runs: Sequence[Scored], unknown: Sequence[str]) -> None:
        first, *compared = runs[-len(self.own) :]
        others = {"compared": compared[0]} if compared else {}
        if self._recording:
            output.print(
                first, others | {"recorded": runs[0]}, {"recording": caveats.facts(self._recording, unknown)}
            )
        else:
            output.print(first, others, {})

    def _write_report(self, runs: Sequence[Scored], unknown: Sequence[str]) -> None:
        # Imported here, since few runs need Jinja.
        from berth.web.report import Provenance, page

        path, subject = self._args.report, self._subject()
        settings = [(name, variants.described(each)) for name, each in self._setups.items()]
        inputs = [("Input", subject), *settings, ("Berth", __version__)]
        text = page(runs, Provenance(shlex.join(["berth", *self._args.argv]), subject, inputs, unknown))
        try:
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None


def _run(replay: Replay, name: str) -> None:
    simulation = replay.simulation
    if replay.timed:
        with progress(f"Replaying{name}", replay.pods) as advance:
            replay.run(lambda: advance(replay.arrived))
    else:
        with progress(f"Scheduling{name}", simulation.view.unbound) as advance:
            simulation.on_decision = lambda: advance(simulation.decisions)
            replay.run()


def _caveats(replay: Replay) -> list[str]:
    ledger = replay.simulation.ledger
    return [*replay.caveats(), *(warnings(ledger) if ledger else ())]
