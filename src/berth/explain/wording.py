"""The parts of an explanation that the terminal and the dashboard word alike."""

from berth.explain.results import Explanation, Fix, QuotaUse, Stage
from berth.model.words import counted, listed

#: A sentence names so many, and JSON has them all.
MAX_VICTIMS = 40


def rule_of(stage: Stage) -> str:
    return stage.reason.removeprefix("node(s) ")


def outcome_of(fix: Fix) -> str:
    evicts = f", and evicts {listed(fix.evicts, MAX_VICTIMS)}" if fix.evicts else ""
    others = f", with {counted(fix.also_starts, 'other waiting pod')}" if fix.also_starts else ""
    return f"It then starts on {fix.node}{others}{evicts}.{further_costs(fix.counts_on, fix.quota)}"


def further_costs(counts_on: list[str], quota: QuotaUse | None) -> str:
    """Sentences, each after a space."""
    text = ""
    if counts_on:
        text += f" It may need the room of {listed(counts_on, MAX_VICTIMS)}, evicted for other pods."
    if quota and not quota.checked:
        text += f" Its queue, {quota.queue}, may still hold it back, since no queues were given."
    elif quota:
        text += f" It uses the quota of queue {quota.queue}"
        if quota.lenders:
            lenders = listed(quota.lenders, last="or")
            text += f", and borrows {listed(quota.borrowed)} that {lenders} may take back"
        text += "."
    return text


def no_fix(found: Explanation) -> str:
    """Empty unless the list of fixes needs an excuse."""
    if found.cut_short:
        return "So many pods wait that the search for fixes was cut short. There may be smaller ones."
    return (
        ""
        if found.fixes or found.node or found.cause in ("Preempted", "Evicted")
        else "No fix was found that a trial bears out."
    )
