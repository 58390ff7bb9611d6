import json

import pytest

from berth.config.settings import load_settings
from berth.model.base import InputError
from berth.model.features import Features
from tests.support import objects as o


@pytest.fixture
def load(tmp_path):
    def load(names=(), **fields):
        (tmp_path / "config.yaml").write_text(json.dumps(o.configuration(**fields)))
        return load_settings(tmp_path / "config.yaml", names)

    return load


def plugins(**points):
    return {"profiles": [{"plugins": points}]}


def args(**by_plugin):
    return {"profiles": [o.profile(**by_plugin)]}


def named(*names):
    return [{"name": name} for name in names]


def weights(settings):
    return {plugin.name: weight for plugin, weight in settings.profiles[0].scorers}


def test_the_default_weights(load):
    assert weights(load()) == {
        "TaintToleration": 3,
        "NodeAffinity": 2,
        "NodeResourcesFit": 1,
        "VolumeBinding": 1,
        "PodTopologySpread": 2,
        "InterPodAffinity": 2,
        "DynamicResources": 2,
        "NodeResourcesBalancedAllocation": 1,
        "ImageLocality": 1,
    }


def test_a_weight_at_the_score_point_beats_one_in_multi_point(load):
    everywhere = {
        "enabled": [
            {"name": "ImageLocality", "weight": 4},
            {"name": "NodeAffinity", "weight": 5},
            {"name": "TaintToleration"},
        ]
    }
    found = weights(
        load(**plugins(multiPoint=everywhere, score={"enabled": [{"name": "NodeAffinity", "weight": 7}]}))
    )
    assert (found["ImageLocality"], found["NodeAffinity"], found["TaintToleration"]) == (4, 7, 1)


def test_a_star_disables_all_but_what_is_enabled_again(load):
    assert weights(load(**plugins(score={"disabled": named("*"), "enabled": named("ImageLocality")}))) == {
        "ImageLocality": 1
    }
    bare = {"disabled": named("*"), "enabled": named("PrioritySort", "DefaultBinder")}
    profile = load(**plugins(multiPoint=bare)).profiles[0]
    assert (profile.scorers, profile.preemption, profile.honours_gates) == ((), None, False)


def test_a_filter_that_is_named_again_runs_first(load):
    profile = load(
        **plugins(filter={"enabled": named("NodePorts"), "disabled": named("NodeUnschedulable")})
    ).profiles[0]
    assert [plugin.name for plugin in profile.filters][1:3] == ["NodePorts", "TaintToleration"]


def test_scheduler_names_share_the_only_profile(load):
    settings = load(["a", "b", "a"], **plugins(score={"disabled": named("*")}))
    assert [(each.name, each.scorers) for each in settings.profiles] == [("a", ()), ("b", ())]


def test_settings_without_effect_are_each_reported_once(load):
    profile = {"plugins": {"multiPoint": {"disabled": named("EBSLimits", "NodeAffinity")}}} | o.profile(
        NodeAffinity={}
    )
    found = load(["a", "b"], parallelism=8, percentageOfNodesToScore=5, profiles=[profile]).no_effect
    assert len(found) == 4
    for word, line in zip(
        ["parallelism", "percentageOfNodesToScore", "EBSLimits", "NodeAffinity is not"], found, strict=True
    ):
        assert word in line
    assert load().no_effect == ()


def test_the_plugins_and_points_of_later_releases_load_and_those_without_effect_are_named(load):
    settings = load(
        **plugins(
            multiPoint={"enabled": named("NodeDeclaredFeatures", "GangScheduling", "DeferredPodScheduling")},
            preFilter={"enabled": named("NodeName")},
            score={"enabled": [{"name": "DynamicResources", "weight": 5}]},
            placementGenerate={"enabled": named("TopologyPlacementGenerator")},
            placementScore={"enabled": named("NodeResourcesFit", "PodGroupPodsCount")},
            podGroupPostFilter={"enabled": named("DefaultPreemption")},
        )
    )
    assert (weights(settings)["DynamicResources"], settings.profiles[0].filters[-1].name) == (
        5,
        "NodeDeclaredFeatures",
    )
    assert [line.split()[1] for line in settings.no_effect] == [
        "DeferredPodScheduling",
        "TopologyPlacementGenerator",
        "NodeResourcesFit",
        "PodGroupPodsCount",
        "DefaultPreemption",
    ]


def test_an_argument_whose_feature_is_off_is_named(load):
    settings = load(
        **args(VolumeBinding={"shape": [{"score": 1}]}, DynamicResources={"bindingTimeout": "5m"})
    )
    assert (settings.no_effect, settings.no_effect_under(Features.of(37))) == ((), [])
    idle = settings.no_effect_under(Features.of(36, {"DRADeviceBindingConditions": False}))
    assert [line.split()[1] for line in idle] == ["shape", "bindingTimeout"]


SHAPE = {"shape": [{"utilization": 50, "score": 1}, {"utilization": 50, "score": 2}]}
MISTAKES = [
    ({"profile": []}, "unknown field 'profile'; did you mean 'profiles'"),
    ({"clientConnection": {"QPS": 1}}, "unknown field 'clientConnection.QPS'"),
    ({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}, "apiVersion: must be"),
    ({"podMaxBackoffSeconds": 1, "podInitialBackoffSeconds": 2}, "podMaxBackoffSeconds"),
    ({"percentageOfNodesToScore": 101}, "percentageOfNodesToScore: Expected"),
    ({"leaderElection": {"leaseDuration": "15"}}, "leaderElection.leaseDuration"),
    ({"extenders": [{"urlPrefix": "127.0.0.1"}]}, "urlPrefix: '127.0.0.1' is not"),
    ({"extenders": [{"urlPrefix": "http://127.0.0.1", "prioritizeVerb": "p"}]}, "weight: must be above 0"),
    ({"extenders": [{"urlPrefix": "http://127.0.0.1", "bindVerb": "b"}] * 2}, "only one may have a bindVerb"),
    ({"extenders": [{"urlPrefix": "http://127.0.0.1", "managedResources": [{"name": "cpu"}]}]}, "extended"),
    ({"profiles": [{"schedulerName": "a"}, {"schedulerName": "a"}]}, "'a' is used twice"),
    ({"profiles": [{"schedulerName": "a"}, {}]}, r"profiles\[1\].schedulerName: required"),
    (plugins(scores={}), "did you mean 'score'"),
    (plugins(score={"enable": []}), r"profiles\[0\].plugins.score.enable"),
    (
        plugins(multiPoint={"enabled": named("NodeAfinity")}),
        "no plugin 'NodeAfinity'; did you mean 'NodeAffinity'",
    ),
    (plugins(score={"enabled": named("NodePorts")}), "NodePorts is not a score plugin"),
    (plugins(score={"enabled": named("ImageLocality", "ImageLocality")}), "listed twice"),
    (plugins(bind={"disabled": named("*")}), "bind: a plugin is required"),
    (
        args(NodeResourcesFit={"scoringStrategy": {"typ": "x"}}),
        r"pluginConfig\[0\].args.scoringStrategy.typ'",
    ),
    (
        args(NodeResourcesFit={"scoringStrategy": {"type": "Most"}}),
        "scoringStrategy.type: Invalid enum value 'Most'",
    ),
    (
        args(
            NodeResourcesFit={
                "scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": SHAPE}
            }
        ),
        "must rise",
    ),
    (args(NodeResourcesFit={"kind": "NodeAffinityArgs"}), "must be NodeResourcesFitArgs"),
    (
        args(NodeAffinity={"addedAffinity": {o.REQUIRED: {"nodeSelectorTerm": []}}}),
        "did you mean 'nodeSelectorTerms'",
    ),
    (
        args(NodeAffinity={"addedAffinity": {o.REQUIRED: o.on_nodes(("a", "Is", "b"))}}),
        "'Is' is not a selector operator",
    ),
    (args(PodTopologySpread={"defaultConstraints": [{"maxSkew": 1}]}), "needs defaultingType: List"),
    (
        args(DefaultPreemption={"minCandidateNodesPercentage": 0, "minCandidateNodesAbsolute": 0}),
        "cannot both be 0",
    ),
]


@pytest.mark.parametrize(("fields", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_names_the_file_and_the_field(load, fields, message):
    with pytest.raises(InputError, match=f"config.yaml: .*{message}"):
        load(**fields)
