"""Properties that hold over random histories of changes, late outcomes and failures."""

from functools import partial

import pytest

from berth.state.assignments import Hold, Purpose
from tests.support import objects as o
from tests.support.core import Core
from tests.support.history import History
from tests.support.invariants import check_invariants


@pytest.mark.parametrize("seed", range(40))
def test_no_hint_is_missing_and_no_pod_is_misplaced(seed):
    history = History(seed)
    core = history.core
    for _ in range(25):
        for _ in range(history.dice.randint(1, 16)):
            history.play()
        assert history.decide(1000), "the core does not come to rest"
        check_invariants(core)
        # A sweep retries everything and so repairs any damage; only some rounds end with one.
        assert not core.overlooked()
        if history.dice.random() < 0.1:
            core.now += 331
            assert history.decide(1000)
    assert core.view.counters.rescued == 0


@pytest.mark.parametrize("seed", range(10))
def test_at_rest_no_waiting_pod_fits_and_nothing_is_left_behind(seed):
    history = History(seed)
    core = history.core
    for _ in range(200):
        history.play()
    history.come_to_rest()
    snapshot = history.as_placed()
    assert not core.cluster.holds
    for name in core.pending.pods:
        assert all(snapshot.reasons(core.objects["Pod", name], node) for node in snapshot.nodes.values())

    for kind, name in list(core.objects):
        core.delete(kind, name)
    core.run()
    assert not core.cluster.nodes.by_name
    assert not core.pending.unschedulable.classes


def test_the_sweep_counts_a_pod_whose_hint_was_lost():
    core = Core(o.node("n", "1"), o.pod("first", nodeName="n"), o.pod("second"))
    core.run()
    core.delete("Pod", "first")
    core.cluster.events = type(core.cluster.events)()
    assert core.bindings() == {}
    core.now += 331
    assert core.bindings() == {"second": "n"}
    assert core.view.counters.rescued == 1


@pytest.mark.parametrize("seed", range(10))
def test_an_undone_trial_leaves_no_trace(seed):
    history = History(seed)
    core, cluster, dice = history.core, history.core.cluster, history.dice
    for _ in range(120):
        history.play()
    history.decide(1000)
    probes = [dice.pod(f"probe{i}") for i in range(20)]
    before = [core.scores(pod) for pod in probes]
    with cluster.trial():
        for uid, host in list(cluster.placed.items()):
            pod = host.pods[uid]
            with cluster.trial() as inner:
                cluster.remove(uid)
                dice.choice([cluster.place, partial(cluster.hold, hold=Hold(Purpose.NOMINATION))])(
                    pod, f"n{dice.randint(0, 7)}"
                )
                if dice.random() < 0.7:
                    inner.keep()
            core.scores(dice.choice(probes))
    assert [core.scores(pod) for pod in probes] == before
    assert not cluster.events
    check_invariants(core)
