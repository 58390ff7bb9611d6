"""What a replay of a recording cannot know, in words."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from berth.model.base import Result
from berth.model.words import counted, listed
from berth.recording.playback import Playback
from berth.recording.recording import Gap, Recording
from berth.simulate.figures import number, span

_MAX_GAPS = 3


class Facts(Result):
    """About a recording, for JSON."""

    began: datetime
    seconds: float
    pods: int
    gaps: Sequence[Gap]
    caveats: Sequence[str]


def facts(recording: Recording, unknown: Sequence[str]) -> Facts:
    began = datetime.fromtimestamp(recording.began, UTC)
    return Facts(began, recording.seconds, recording.pods, recording.gaps, unknown)


def described(recording: Recording) -> str:
    began = datetime.fromtimestamp(recording.began, UTC).strftime("%Y-%m-%d %H:%M UTC")
    parts = [f"{span(recording.seconds)} from {began}", counted(recording.pods, "pod")]
    if recording.schedulers:
        parts.append(f"under {listed(name for name, _ in recording.schedulers.most_common())}")
    if recording.minors:
        parts.append(f"Kubernetes {' and then '.join(f'1.{minor}' for minor in recording.minors)}")
    return ", ".join([*parts, *["anonymized"] * recording.is_anonymized])


def caveats(recording: Recording, replays: Sequence[Playback]) -> list[str]:
    """`replays` are those in which Berth decided."""
    return [
        "People, operators and autoscalers would have acted differently under another scheduler. Here every "
        "pod is submitted when it really was, even one that waited for another job or for Kueue or Volcano "
        "to admit it, and runs for as long as it really did, on whichever node.",
        *_lengths(recording, replays),
        *_cluster(recording, replays),
        *_holes(recording, replays),
        "Bindings and evictions take no time here, so waits of a second or less cannot be compared.",
    ]


def _lengths(recording: Recording, replays: Sequence[Playback]) -> Iterator[str]:
    fates = recording.fates
    running = sum(life.bound is not None for life in fates.alive.values())
    never = recording.withdrawn + len(fates.alive) - running
    guessed = listed([number(each.guessed / 3600) for each in replays])
    yield (
        f"How long a pod that never started would have run is not known ({counted(never, 'pod')}). If a "
        "replay starts it, it runs to its time limit, or until it was really deleted or the recording ends."
    ) + (
        f" Such pods account for {guessed} of the GPU-hours used." if any(e.guessed for e in replays) else ""
    )
    yield (
        f"How long a pod that never ended would have run is not known ({counted(running, 'pod')}). "
        "It runs to its time limit, or until the recording ends."
    )
    if fates.replaced:
        yield (
            f"A preempted pod and its replacement are replayed as one, which runs for as long as the longer "
            f"did ({counted(fates.replaced, 'pod')}). Checkpoints are not known: an evicted pod starts over."
        )
    if unreplaced := fates.preempted - fates.replaced:
        spared = listed([f"{each.cut_short:,}" for each in replays])
        yield (
            f"How long a preempted pod with no known replacement would have run is not known "
            f"({counted(unreplaced, 'pod')}). It runs as long as it did, and at least until it was "
            "preempted. That flatters a replay: "
            f"{spared} of them then left with no eviction."
        )
    if recording.disrupted:
        yield (
            f"Evictions that were no preemption, as by a drain, are not counted in any run "
            f"({counted(recording.disrupted, 'pod')})."
        )


def _cluster(recording: Recording, replays: Sequence[Playback]) -> Iterator[str]:
    if replays[0].on_other_nodes:
        yield "The replay has the nodes, devices and daemons that the cluster has now, from start to end."
    elif recording.nodes_added or recording.nodes_removed:
        yield (
            f"Nodes come and go as they really did ({recording.nodes_added:,} added, "
            f"{recording.nodes_removed:,} removed), but one that has pods in a replay is cordoned, and stays "
            "until they end."
        )
    for replay in replays:
        if others := [name for name in recording.schedulers if name not in replay.simulation.view.profiles]:
            pods = counted(sum(recording.schedulers[name] for name in others), "pod")
            yield (
                f"No profile serves {listed(others)}, whose pods start where and when they really did, even "
                f"on a node that is full ({pods}). Add --scheduler-name {','.join(others)}."
            )
            break


def _holes(recording: Recording, replays: Sequence[Playback]) -> Iterator[str]:
    if gaps := recording.gaps:
        longest = sorted(gaps, key=lambda each: each.start - each.end)[:_MAX_GAPS]
        shown = [
            f"{span(each.end - each.start)} at {span(each.start)} in, when {each.why}" for each in longest
        ]
        total = span(sum(each.end - each.start for each in gaps))
        yield (
            f"The recording has {counted(len(gaps), 'gap')}, {total} in all"
            f"{', the longest' * (len(gaps) > _MAX_GAPS)}: {'; '.join(shown)}. Times in a gap are right to a "
            "second. Pods that came and were deleted in one are missing, and others that were deleted in one "
            f"end at its middle ({counted(recording.lost, 'pod')})."
        )
    if recording.torn:
        yield f"The file's last {recording.torn:,} bytes were not written whole, or are damaged."
    if recording.missing:
        yield f"These could not be read, so it is as if there were none: {', '.join(recording.missing)}."
    if faulty := next((each for each in replays if each.skipped), None):
        yield f"Left out, as Berth cannot use them ({faulty.skipped:,}): {'; '.join(faulty.faults)}."
