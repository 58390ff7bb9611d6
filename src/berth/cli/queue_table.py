"""Prints the tree of quota queues, as a table or for JSON."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from berth.cli.screen import screen
from berth.cli.terminal import printable
from berth.dialects.yunikorn.metadata import DEFAULT_USER
from berth.model.resources import PODS
from berth.quota.amounts import in_base_units, roughly
from berth.quota.survey import QueueState, Share, UserState


def queues_as_objects(states: Iterable[QueueState]) -> list[dict[str, object]]:
    def numbers(amounts: Iterable[tuple[str, float]]) -> dict[str, float]:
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
            "paused": each.paused,
            "overMax": numbers(each.over_max.items()),
            "weight": each.weight,
            **_share_as_object(each.share),
            "users": [
                {"name": user.name, "waitingPods": user.waiting_pods, **_share_as_object(user.share)}
                for user in each.users
            ],
        }
        for each in states
    ]


def _share_as_object(share: Share) -> dict[str, object]:
    figures = {"gpuHours": share.gpu_hours, "fairShare": share.due, "recentShare": share.had}
    return {
        **{key: n if n is None else round(n, 4) for key, n in figures.items()},
        "next": share.next or None,
    }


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
            _indented(each)
            + " (draining)" * each.draining
            + " (paused)" * each.paused
            + " (over max)" * bool(each.over_max),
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


def print_shares(states: Sequence[QueueState]) -> None:
    """Prints nothing where there is neither a history nor a line."""
    rows = [
        row
        for each in states
        for row in [
            (_indented(each), each.share),
            *[("  " * (each.path.count(".") + 1) + f"user {user.name}", user.share) for user in _named(each)],
        ]
    ]
    if not any(share.gpu_hours or share.due or share.next for _, share in rows):
        return
    table = Table(box=None, pad_edge=False, header_style="bold cyan")
    for heading in ("QUEUE", "GPU-HOURS", "RECENT SHARE", "FAIR SHARE", "NEXT"):
        table.add_column(
            heading, justify="left" if heading in ("QUEUE", "NEXT") else "right", overflow="fold"
        )
    for name, share in rows:
        figures = [(share.gpu_hours, ",.1f"), (share.had, ".0%"), (share.due, ".0%")]
        cells = [name, *["-" if n is None else format(n, style) for n, style in figures], share.next or "-"]
        table.add_row(*[Text(printable(cell)) for cell in cells])
    print()
    screen().print(table)


def _named(queue: QueueState) -> list[UserState]:
    """Where no pod names a user, the one there is would only repeat its queue."""
    return [] if [each.name for each in queue.users] == [DEFAULT_USER] else queue.users


def _indented(queue: QueueState) -> str:
    return "  " * queue.path.count(".") + queue.path.rpartition(".")[2]


def _amount(resource: str, amount: float | None) -> str:
    return "-" if amount is None else roughly(resource, amount)
