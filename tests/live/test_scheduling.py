"""What Berth writes, as other programs read it."""

import signal

from tests.support import objects as o
from tests.support.live import address, eventually


def test_binds_what_fits_and_reports_what_does_not(api):
    api.create(o.node("n"), o.pod("small"), o.pod("large", "9"), o.pod("theirs", schedulerName="other"))
    api.berth()
    (scheduled,) = eventually(lambda: api.events("small"))
    assert (scheduled["type"], scheduled["reason"], scheduled["action"]) == ("Normal", "Scheduled", "Binding")
    assert scheduled["note"] == "Successfully assigned default/small to n"
    assert scheduled["reportingController"] == "default-scheduler"
    condition = eventually(lambda: api.condition("large"))
    assert (condition["status"], condition["reason"], condition["observedGeneration"]) == (
        "False",
        "Unschedulable",
        1,
    )
    (failed,) = eventually(lambda: api.events("large"))
    assert (failed["type"], failed["reason"], failed["note"]) == (
        "Warning",
        "FailedScheduling",
        condition["message"],
    )
    assert api.bound() == {"small": "n"}

    api.create(o.node("big", "9"))
    eventually(lambda: api.bound().get("large") == "big")


def test_serves_each_scheduler_name_that_it_is_given(api):
    api.create(
        o.node("n"), o.pod("default"), o.pod("a", schedulerName="berth"), o.pod("b", schedulerName="yunikorn")
    )
    api.berth("--scheduler-name=berth", "--scheduler-name", "yunikorn")
    eventually(lambda: api.bound().keys() == {"a", "b"})


def test_preempts_gracefully_and_keeps_the_room_across_a_restart(api):
    victim = o.pod("victim", "3", nodeName="n", terminationGracePeriodSeconds=600)
    *_, urgent = api.create(
        o.priority_class("high", 9), o.node("n"), victim, o.pod("urgent", "4", priorityClassName="high")
    )
    first = api.berth()
    (event,) = eventually(lambda: api.events("victim"))
    assert (event["reason"], event["note"]) == (
        "Preempted",
        f"Preempted by pod {urgent['metadata']['uid']} on node n",
    )
    assert api.condition("victim", "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert "deletionTimestamp" in api.get(victim)["metadata"]
    eventually(lambda: api.get(urgent)["status"].get("nominatedNodeName") == "n")

    first.kill()
    api.create(o.pod("small"))
    api.berth()
    eventually(lambda: api.condition("small").get("reason") == "Unschedulable")
    api.delete(victim)
    eventually(lambda: api.bound() == {"urgent": "n"})


def test_a_repeated_failure_becomes_a_series_and_rewrites_no_status(api):
    api.create(o.node("n"), large := o.pod("large", "9"))
    api.berth("--pod-max-in-unschedulable-pods-duration=200ms")
    eventually(lambda: api.condition("large"))
    version = api.get(large)["metadata"]["resourceVersion"]
    eventually(lambda: any("series" in event for event in api.events("large")))
    assert len(api.events("large")) == 1
    assert api.get(large)["metadata"]["resourceVersion"] == version


def test_an_event_fits_the_longest_name_and_message(api):
    name = "a" * 235 + "-" * 10 + "b" * 8
    api.create(o.node("n"), o.pod(name, extra={f"example.com/resource-{i}": "1" for i in range(60)}))
    api.berth()
    (event,) = eventually(lambda: api.events(name))
    assert len(event["note"]) == 1024
    assert event["note"].endswith(" ...")


def test_a_binding_that_admission_denies_is_reported_and_frees_its_room(api):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "object.metadata.name != 'denied'", "message": "not this one"}
    group = "admissionregistration.k8s.io/v1"
    policy = o.manifest(
        group,
        "ValidatingAdmissionPolicy",
        "deny",
        spec={"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
    )
    enforced = o.manifest(
        group,
        "ValidatingAdmissionPolicyBinding",
        "deny",
        spec={"policyName": "deny", "validationActions": ["Deny"]},
    )
    api.create(policy, enforced, o.node("n", "1"), denied := o.pod("denied"))
    binding = {"metadata": {"name": "denied"}, "target": {"name": "n"}}
    eventually(lambda: api.refusal("POST", f"{address(denied)}/binding?dryRun=All", binding))
    api.berth()
    assert "not this one" in eventually(lambda: api.condition("denied"))["message"]
    api.create(o.pod("allowed"))
    eventually(lambda: api.bound() == {"allowed": "n"})
    api.delete(enforced)


def test_sigusr2_dumps_the_cache_and_the_queue(api):
    api.create(
        o.node("n"), o.pod("fits"), o.pod("large", "9"), o.pod("gated", schedulingGates=[{"name": "a"}])
    )
    berth = api.berth("-v=3")
    eventually(lambda: api.bound() and api.condition("large"))
    berth.process.send_signal(signal.SIGUSR2)
    eventually(lambda: berth.logged("activeQ:0; backoffQ:0; unschedulablePods:2"))
    assert berth.logged("\tNode name: n\n\tDeleted: false\n\tRequested Resources: &{MilliCPU:1000 Memory:0")
    assert berth.logged("Cache comparer finished")
    assert not berth.logged("Cache mismatch")
