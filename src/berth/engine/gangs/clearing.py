"""Finds the pods that stand between a gang, or a pod in a quota queue, and its nodes."""

from collections.abc import Callable

from berth.engine import preemption
from berth.engine.findings import Findings
from berth.engine.gangs.search import MAX_PLACEMENTS, Search, Seat
from berth.engine.placement import Placer
from berth.engine.quota.lawful import LawfulVictims
from berth.engine.victims import Evictions
from berth.model.pod import Pod
from berth.quota.limits import excess
from berth.state.cluster import Cluster

#: How many nodes are compared for each member that needs victims.
_CANDIDATES = 32


def clear(
    cluster: Cluster, placer: Placer, search: Search, need: int, rights: preemption.Rights, backwards: bool
) -> tuple[list[Seat], list[Pod]] | None:
    """Seats for `need` members, and their victims, whom it removes. For use inside a trial."""
    evictions, laws = Evictions(cluster, rights.laws), rights.laws
    lawful = LawfulVictims(cluster, rights, laws, evictions) if laws else None
    # Once the askers are seated, they ask nothing more of quota.
    asked = tuple([(name, 0) for name, _ in rights.asked])
    seat_freely = search.seat_best if laws and need == 1 else search.seat_tightest

    def within_quota() -> bool:
        return laws is None or excess(laws.app, asked) is None

    def seat(pod: Pod) -> Seat | None:
        if found := seat_freely(pod):
            return found
        plan, findings = search.plan(pod), Findings()
        if findings.find_veto(plan.named_filters, cluster):
            return None
        _, rows = findings.survey(plan.named_filters, cluster, pod, cluster.nodes.present.nonzero()[0])

        def vet(option: preemption.Candidate) -> preemption.Candidate | None:
            if lawful is None:
                return option
            return lawful.on_node(option, plan.takes, lambda row: placer.fits(pod, search.plan(pod), row))

        options = preemption.candidates(
            cluster, pod, plan.named_filters, rows, _CANDIDATES, findings, rights, vet
        )
        best = min(options, key=lambda each: each.cost, default=None)
        if best is None:
            return None
        evictions.take(best.victims, keep_gangs_whole=rights.keeps_gangs_whole)
        return search.seat(pod, best.host.row) if placer.fits(pod, search.plan(pod), best.host.row) else None

    def fits_elsewhere(_: list[Pod]) -> bool:
        with cluster.trial():
            others = search.in_turn(need, search.seat_tightest)
            fits = len(others) == need and within_quota()
        if fits:
            seats[:] = others
        return fits

    seats = search.in_turn(need, seat, backwards)
    if len(seats) < need or (lawful and not lawful.free_quota(asked)):
        return None
    still_fits = _still_fits(cluster, placer, search, seats)
    evictions.spare(lambda returned: within_quota() and still_fits(returned))
    for each in seats:
        search.unseat(each)
    if 1 < need * len(evictions) <= MAX_PLACEMENTS:
        # A gang that is lost whole, or a large victim, may leave room that makes earlier victims needless.
        evictions.spare(fits_elsewhere)
    return seats, evictions.victims


def _still_fits(
    cluster: Cluster, placer: Placer, search: Search, seats: list[Seat]
) -> Callable[[list[Pod]], bool]:
    by_row: dict[int, list[Seat]] = {}
    for seat in seats:
        by_row.setdefault(seat.host.row, []).append(seat)

    def fits(seat: Seat) -> bool:
        with cluster.trial():
            search.unseat(seat)
            return placer.fits(seat.pod, search.plan(seat.pod), seat.host.row)

    def check(returned: list[Pod]) -> bool:
        beside = [
            seat for row in {cluster.placed[pod.uid].row for pod in returned} for seat in by_row.get(row, ())
        ]
        far_reaching = not search.independent or any(pod.shape.anti_affinity for pod in returned)
        return all(map(fits, beside)) and (not far_reaching or all(map(fits, seats)))

    return check
