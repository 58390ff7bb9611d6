import json
import ssl

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import objects as o
from tests.support.live import eventually


def test_only_the_allowed_paths_are_served(api):
    berth = api.berth().ready()
    assert [berth.get(path) for path in ("/healthz", "/livez", "/readyz")] == [(200, "ok")] * 3
    assert "[+]sched-handler-sync ok" in berth.get("/readyz?verbose")[1]
    assert [berth.get(path)[0] for path in ("/metrics", "/configz", "/healthz/../metrics")] == [403] * 3


def test_metrics_have_the_stable_names(api):
    api.create(o.node("n"), o.pod("fits"), o.pod("large", "9"))
    berth = api.berth("--authorization-always-allow-paths=/readyz,/metr*").ready()
    eventually(lambda: api.events("fits") and api.events("large"))
    families = text_string_to_metric_families(berth.get("/metrics")[1])
    values = {
        (s.name.removeprefix("scheduler_"), *s.labels.values()): s.value for f in families for s in f.samples
    }
    ones = [
        ("schedule_attempts_total", "default-scheduler", "scheduled"),
        ("schedule_attempts_total", "default-scheduler", "unschedulable"),
        ("scheduling_attempt_duration_seconds_bucket", "16.384", "default-scheduler", "scheduled"),
        ("framework_extension_point_duration_seconds_count", "Bind", "default-scheduler", "Success"),
        ("pending_pods", "unschedulable"),
        ("queue_incoming_pods_total", "ScheduleAttemptFailure", "unschedulable"),
        ("pod_scheduling_attempts_sum",),
        ("pod_scheduling_sli_duration_seconds_count", "1"),
        ("preemption_attempts_total",),
    ]
    assert {key: values.get(key) for key in ones} == dict.fromkeys(ones, 1)
    assert values["preemption_victims_count",] == values["berth_sweep_rescued_pods_total",] == 0


def test_a_given_certificate_and_tls_version_are_used(api):
    certificate = api.plane.authority
    flags = [f"--tls-cert-file={certificate}", f"--tls-private-key-file={certificate.with_suffix('.key')}"]
    berth = api.berth(*flags, "--tls-min-version=VersionTLS13").ready()
    trusting = ssl.create_default_context(cafile=certificate)
    assert berth.get("/healthz", trusting) == (200, "ok")
    trusting.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises((ssl.SSLError, ConnectionResetError)):
        berth.get("/healthz", trusting)


def test_the_self_signed_certificate_serves_suites_that_need_rsa(api):
    berth = api.berth("--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256").ready()
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert berth.get("/healthz", context) == (200, "ok")


def test_port_zero_serves_nothing_and_json_logs_name_each_idle_setting_once(api):
    api.create(o.node("n"), o.pod("p"))
    berth = api.berth("--secure-port=0", "--logging-format=json", "-v", "2", "--profiling", "--profiling")
    eventually(lambda: berth.logged("Successfully bound"))
    assert berth.get("/healthz")[0] == 0
    records = [json.loads(line) for line in berth.log.read_text().splitlines()]
    assert [each["setting"].split()[0] for each in records if each["msg"] == "Setting has no effect"] == [
        "--profiling"
    ]
    assert not any("Serving" in each["msg"] for each in records)


def test_a_port_in_use_stops_the_start_with_advice(api):
    second = api.berth(f"--secure-port={api.berth().ready().port}")
    assert second.process.wait(30) == 2
    assert second.logged("choose another --secure-port")
