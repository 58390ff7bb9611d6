"""Prints explanations."""

from collections.abc import Iterable, Mapping, Sequence

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from berth.cli.screen import screen
from berth.cli.terminal import printable
from berth.explain.results import Explanation, Group
from berth.explain.wording import no_fix, outcome_of, rule_of
from berth.model.words import counted, listed
from berth.simulate.families import families
from berth.simulate.simulation import Outcome

_MAX_GROUPS = 20


def print_explanation(found: Explanation) -> None:
    title = Text(printable(f"{found.namespace}/{found.name}: "), "bold")
    # One line in a pipe, for whoever wants only this.
    screen().print(Text.assemble(title, printable(found.summary)), soft_wrap=not screen().is_terminal)
    if found.expected_start:
        screen().print(found.expected_start.text)
    if found.funnel:
        about = f", for its member {found.member}" if found.member else ""
        rows = [(f"-{each.removes:,}", rule_of(each), f"{each.left:,} left") for each in found.funnel]
        _section(f"Of {counted(found.nodes, 'node')}{about}", rows, right={0, 2})
    _section("Nearest misses", [(each.node, "; ".join(each.reasons)) for each in found.nearest])
    _section("Why preemption does not help", [(found.preemption,)] if found.preemption else [])
    _section("Autoscalers", [(found.autoscalers,)] if found.autoscalers else [])
    fixes = [(f"{number}.", f"{each.text} {outcome_of(each)}") for number, each in enumerate(found.fixes, 1)]
    _section("Fixes, each verified by a trial", fixes, "green")
    if remark := no_fix(found):
        screen().print(f"\n{remark}")
    if found.scores:
        columns = [each.node for each in found.scores]
        table = [
            ("", *columns),
            *[
                (name, *[str(each.plugins[name]) for each in found.scores])
                for name in found.scores[0].plugins
            ],
            ("Total", *[str(each.total) for each in found.scores]),
        ]
        _section(
            "Its node's scores and the runners-up, as things stand", table, right=range(1, 1 + len(columns))
        )
    times = [f"{each.time:%H:%M:%S %Z}" if each.time else "" for each in found.evictions]
    if found.cause != "Evicted" or len(times) > 1:
        _section("Evictions", [(time, each.text) for time, each in zip(times, found.evictions, strict=True)])
    _section("Warnings", [(each,) for each in found.warnings], "yellow")
    _section("Its scheduler says", [(found.scheduler_message,)] if found.scheduler_message else [])


def print_groups(groups: Sequence[Group], outcomes: Mapping[str, Outcome]) -> None:
    if not groups:
        screen().print(f"No pod is waiting, of {len(outcomes):,}.")
        return
    table = Table(box=None, pad_edge=False, header_style="bold yellow", padding=(0, 1, 1, 1))
    table.add_column("PODS", justify="right")
    table.add_column("CAUSE", overflow="fold")
    for group in groups[:_MAX_GROUPS]:
        names = listed(families(outcomes[key] for key in group.pods))
        why = group.example if len(group.pods) == 1 else f"{group.headline}."
        table.add_row(
            f"{len(group.pods):,}", Text.assemble(printable(why), (f"\n{printable(names)}", "cyan"))
        )
    if rest := groups[_MAX_GROUPS:]:
        table.add_row(f"{sum(len(each.pods) for each in rest):,}", f"{len(rest):,} more causes: see -o json")
    screen().print(table)
    screen().print(f"For a pod's figures and fixes, name it: {printable(groups[0].pods[0])}", style="bold")


def _section(
    title: str, rows: Sequence[tuple[str, ...]], colour: str = "cyan", right: Iterable[int] = ()
) -> None:
    if not rows:
        return
    table, right = Table.grid(padding=(0, 2, 0, 0)), set(right)
    for index in range(len(rows[0])):
        table.add_column(justify="right" if index in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*[Text(printable(cell)) for cell in row])
    screen().print(Text(f"\n{printable(title)}", f"bold {colour}"), Padding.indent(table, 2))
