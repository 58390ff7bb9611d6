"""Behaviour that the generated clusters do not reach."""

from tests.support import objects as o
from tests.support.core import Core, relative

X = {"app": "x"}


def test_added_affinity_applies_to_every_pod():
    added = {"addedAffinity": {o.REQUIRED: o.on_nodes(("pool", "In", "a"))}}
    core = Core(
        o.node("a", "1", labels={"pool": "a"}),
        o.node("b"),
        o.pod("p", "2"),
        profiles=[o.profile(NodeAffinity=added)],
    )
    core.run()
    assert (
        "1 Insufficient cpu, 1 node(s) didn't match scheduler-enforced node affinity." in core.messages["p"]
    )


def test_node_names_that_conflict_are_said_to():
    names = o.on_nodes(("metadata.name", "In", "a"), ("metadata.name", "In", "b"), field="matchFields")
    core = Core(o.node("a"), o.pod("p", affinity={"nodeAffinity": {o.REQUIRED: names}}))
    core.run()
    assert core.messages["p"].startswith("0/1 nodes are available: pod affinity terms conflict. ")


def test_a_malformed_term_matches_nothing_and_a_malformed_preference_is_an_error():
    selector = o.on_nodes(("size", "Gt", "big"))
    preference = {"weight": 1, "preference": selector["nodeSelectorTerms"][0]}
    core = Core(o.node("a", labels={"size": "1"}), o.node("b"))
    assert core.feasible(o.pod("p", affinity={"nodeAffinity": {o.REQUIRED: selector}})) == set()
    core.add(o.pod("p", affinity={"nodeAffinity": {o.PREFERRED: [preference]}}))
    assert [report.reason for report in core.run()] == ["SchedulerError"]


def test_replicas_of_a_controller_spread_by_default():
    owner = o.manifest("apps/v1", "ReplicaSet", "web", "default", spec={"selector": {"matchLabels": X}})
    replica = o.pod("p", None, labels=X)
    replica["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
    ]
    core = Core(o.node("a"), o.node("b"), o.pod("twin", labels=X, nodeName="a"), o.pod("other", nodeName="b"))
    assert relative(core.scores(replica)) == {"a": 0, "b": 0}
    core.add(owner)
    assert relative(core.scores(replica)) == {"a": 0, "b": 68}


def test_listed_default_constraints_can_be_hard_and_end_with_their_service():
    default = {"maxSkew": 1, "topologyKey": o.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    profile = o.profile(PodTopologySpread={"defaultingType": "List", "defaultConstraints": [default]})
    core = Core(o.node("a"), o.service("s", **X), o.pod("p", labels=X), profiles=[profile])
    assert core.bindings() == {}
    core.delete("Service", "s")
    assert core.bindings() == {"p": "a"}


def test_match_label_keys_spread_each_version_by_itself():
    constraints = [o.spread(o.HOST, **X)[0] | {"matchLabelKeys": ["version"]}]
    core = Core(o.node("a"), o.node("b"), o.pod("old", labels=X | {"version": "1"}, nodeName="a"))
    assert core.feasible(o.pod("p", labels=X | {"version": "1"}, topologySpreadConstraints=constraints)) == {
        "b"
    }
    assert core.feasible(o.pod("p", labels=X | {"version": "2"}, topologySpreadConstraints=constraints)) == {
        "a",
        "b",
    }


def test_a_namespace_selector_with_not_in_excludes_what_it_names():
    others = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["x"]}]}
    core = Core(
        o.node("a"), o.namespace("red", team="x"), o.pod("q", labels=X, namespace="red", nodeName="a")
    )
    assert core.feasible(
        o.pod("p", affinity=o.apart(o.term(o.HOST, **X) | {"namespaceSelector": others}))
    ) == {"a"}


def test_preferences_of_placed_pods_can_be_ignored():
    inviting = {"podAffinity": {o.PREFERRED: [{"weight": 1, "podAffinityTerm": o.term(o.HOST, **X)}]}}
    objects = [
        o.node("a"),
        o.node("b"),
        o.pod("host", nodeName="a", affinity=inviting),
        o.pod("other", nodeName="b"),
    ]
    ignoring = o.profile(InterPodAffinity={"ignorePreferredTermsOfExistingPods": True})
    assert relative(Core(*objects).scores(o.pod("p", labels=X))) == {"a": 200, "b": 0}
    assert relative(Core(*objects, profiles=[ignoring]).scores(o.pod("p", labels=X))) == {"a": 0, "b": 0}


def test_ties_follow_the_seed_and_reach_every_node():
    def choice(seed):
        return Core(*map(o.node, "abc"), o.pod("p"), seed=seed).bindings()["p"]

    assert [choice(seed) for seed in range(20)] == [choice(seed) for seed in range(20)]
    assert {choice(seed) for seed in range(20)} == set("abc")
