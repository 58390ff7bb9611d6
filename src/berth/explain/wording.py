"""The parts of an explanation that the terminal and the dashboard word alike."""

from berth.explain.results import Explanation, Fix, Stage
from berth.model.words import counted, listed


def rule_of(stage: Stage) -> str:
    return stage.reason.removeprefix("node(s) ")


def outcome_of(fix: Fix) -> str:
    evicts = f", and evicts {listed(fix.evicts)}" if fix.evicts else ""
    others = f", with {counted(fix.also_starts, 'other waiting pod')}" if fix.also_starts else ""
    return f"It then starts on {fix.node}{others}{evicts}."


def no_fix(found: Explanation) -> str:
    """Empty unless the list of fixes needs an excuse."""
    if found.cut_short:
        return "So many pods wait that the search for fixes was cut short. There may be smaller ones."
    return (
        ""
        if found.fixes or found.node or found.cause == "Preempted"
        else "No fix was found that a trial bears out."
    )
