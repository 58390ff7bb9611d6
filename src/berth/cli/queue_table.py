"""Prints the tree of quota queues, as a table or for JSON."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from berth.cli.screen import screen
from berth.cli.terminal import printable
from berth.model.resources import PODS, in_base_units, roughly
from berth.quota.survey import QueueState


def queues_as_objects(states: Iterable[QueueState]) -> list[dict[str, object]]:
    def numbers(amounts: Iterable[tuple[str, int]]) -> dict[str, float]:
        return {name: in_base_units(name, amount) for name, amount in sorted(amounts)}

    return [
        {
            "name": each.path,
            "used": numbers(each.used.items()),
            "guaranteed": numbers(each.bounds.guaranteed),
            "max": numbers(each.bounds.max),
            "runningApplications": each.running_applications,
            "maxApplications": each.bounds.max_applications or None,
            "waitingPods": each.waiting_pods,
            "draining": each.draining,
        }
        for each in states
    ]


def print_queues(states: Sequence[QueueState]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold cyan")
    for heading in ("QUEUE", "APPS", "WAITING", "RESOURCE", "USED", "GUARANTEED", "MAX"):
        table.add_column(
            heading, justify="left" if heading in ("QUEUE", "RESOURCE") else "right", overflow="fold"
        )
    for each in states:
        guaranteed, most, allowed = (
            dict(each.bounds.guaranteed),
            dict(each.bounds.max),
            each.bounds.max_applications,
        )
        head = [
            "  " * each.path.count(".") + each.path.rpartition(".")[2] + " (draining)" * each.draining,
            f"{each.running_applications:,}" + (f"/{allowed:,}" if allowed else ""),
            f"{each.waiting_pods:,}",
        ]
        rows = [
            [
                name,
                *[_amount(name, n) for n in (each.used.get(name, 0), guaranteed.get(name), most.get(name))],
            ]
            for name in sorted({*guaranteed, *most, *each.used.keys() - {PODS}}, key=lambda n: ("/" in n, n))
        ]
        for index, row in enumerate(rows or [[]]):
            table.add_row(*[Text(printable(cell)) for cell in (*(["", "", ""] if index else head), *row)])
    screen().print(table)


def _amount(resource: str, amount: int | None) -> str:
    return "-" if amount is None else roughly(resource, amount)
