"""The gpu preset on a real cluster, against a simulation of the same objects."""

from random import Random

from berth.sandbox import binaries
from tests.support import gpus as g
from tests.support.live import eventually


def test_the_preset_chooses_the_nodes_and_devices_that_a_simulation_does(own_api, simulate):
    dice, release = Random(0), binaries.release()
    api, fleet = own_api(*release.device_flags), g.random_fleet(dice, 12, release=release)
    pods = {f"p{i:02}": g.random_pod(dice, f"p{i:02}") for i in range(60)}
    arriving = []
    for second, (*claims, pod) in enumerate(pods.values(), 1):
        metadata = pod["metadata"] | {"annotations": {"berth/arrives-after": f"{second}s"}}
        arriving += [*claims, pod | {"metadata": metadata}]
    flags = ["--preset=gpu", "--reserve-after=0"]
    simulated = simulate(*fleet, *arriving, flags=[*flags, f"--emulated-version=1.{release.minor}"]).pods
    expected = {name: (run["node"], run["devices"]) for name, pod in simulated.items() for run in pod["runs"]}

    # With the claims there from the start, no pod can be seen before its own.
    api.create(*fleet, *[claim for *claims, _ in pods.values() for claim in claims])
    api.berth(*flags, kubeconfig=api.plane.kubeconfig()).ready()
    for name, (*_, pod) in pods.items():
        api.create(pod)
        eventually(lambda name=name: api.condition(name))
    bound, claims = api.bound(), api.claims()

    def devices(name):
        allocation = claims.get(name, {}).get("status", {}).get("allocation", {"devices": {"results": []}})
        return ["{driver}/{pool}/{device}".format(**each) for each in allocation["devices"]["results"]]

    assert {name: (bound.get(name), devices(name)) for name in pods} == expected
    assert 30 < len(bound) < 60
    assert sum(bool(devices(name)) for name in pods) > 20
