import argparse
import subprocess

import pytest
import yaml

from berth.cli import flags, run
from berth.cli.main import main
from berth.cli.terminal import Parser
from berth.config.settings import load_settings
from berth.sandbox.binaries import binary
from tests.support import objects as o


def parse(*argv):
    parser = Parser()
    run.add_arguments(parser)
    return parser.parse_args(argv, argparse.Namespace())


@pytest.mark.parametrize("argv", [["--v=2"], ["--v", "2"], ["-v", "2"], ["-v=2"], ["-v2"]])
def test_each_spelling_of_a_value(argv):
    assert parse(*argv).v == 2


def test_booleans_durations_and_lists():
    args = parse(
        "--profiling", "--leader_elect=F", "--leader-elect-lease-duration=1m30s", "--kube-api-qps", "-1"
    )
    assert (args.profiling, args.leader_elect, args.leader_elect_lease_duration, args.kube_api_qps) == (
        True,
        False,
        "1m30s",
        -1,
    )
    args = parse("--authorization-always-allow-paths=[/a,/b]", "--authorization-always-allow-paths", "/c")
    assert args.authorization_always_allow_paths == ["/a", "/b", "/c"]
    assert parse("--feature-gates=A=true,kube:B=false").feature_gates == [("A", True), ("B", False)]


@pytest.mark.parametrize("text", ["1.36", "v1.36", "kube=1.36", "[kube=1.36]", "1.36.3"])
def test_each_spelling_of_an_emulated_version(text):
    assert flags.emulation(parse(f"--emulated-version={text}")).minor == 36


def test_a_simulation_decides_as_1_34_unless_its_flags_say_otherwise(simulate):
    def outcome(*given):
        pod = o.pod("p", hostNetwork=True, hostUsers=False)
        result = simulate(o.node("a"), pod, flags=given)
        return result.nodes["p"], result.err

    assert outcome() == ("a", "")
    assert (
        outcome("--emulated-version=1.36")
        == outcome("--feature-gates=NodeDeclaredFeatures=true")
        == (None, "")
    )
    node, notes = outcome("--emulated-version=1.39", "--feature-gates=NodeDeclaredFeatures=false,Other=true")
    assert node == "a"
    assert "it decides as 1.37" in notes
    assert "no effect: --feature-gates=Other=true" in notes


def test_every_flag_that_kube_scheduler_logs_is_accepted_as_logged(tmp_path):
    argv = [binary("kube-scheduler"), "--v=1", "--secure-port=0", f"--kubeconfig={tmp_path}/absent"]
    log = subprocess.run(argv, capture_output=True, text=True, timeout=60).stderr
    logged = [line.split("FLAG: ")[1].replace('"', "") for line in log.splitlines() if "FLAG: " in line]
    assert len(logged) > 50
    assert parse(*logged).pod_max_in_unschedulable_pods_duration == 300


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--leader-elct"], "did you mean '--leader-elect'"),
        (["--leader-elect=maybe"], "'maybe' is not true or false"),
        (["--secure-port=70000"], "between 0 and 65535"),
        (["--feature-gates=A"], "not true or false"),
        (["--emulated-version=36"], "not a Kubernetes version, such as 1.36"),
    ],
)
def test_a_bad_flag_is_named(argv, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(*argv)
    assert message in capsys.readouterr().err


def test_the_lease_is_kube_schedulers_unless_berth_runs_beside_it_and_flags_override_the_file(tmp_path):
    def election(*given):
        assert main(["run", f"--write-config-to={tmp_path / 'out'}", *given]) == 0
        return yaml.safe_load((tmp_path / "out").read_text())["leaderElection"]

    assert (election()["leaderElect"], election()["resourceName"]) == (True, "kube-scheduler")
    assert election("--scheduler-name=berth,yunikorn")["resourceName"] == "berth"
    assert election("--scheduler-name=yunikorn,default-scheduler")["resourceName"] == "kube-scheduler"
    file = tmp_path / "in"
    file.write_text(
        yaml.safe_dump(o.configuration(leaderElection={"leaseDuration": "1m", "resourceName": "x"}))
    )
    settled = election(f"--config={file}", "--leader-elect-resource-name=y")
    assert (settled["leaseDuration"], settled["resourceName"]) == ("1m", "y")


@pytest.mark.parametrize(
    "flag", ["lease-duration=5s", "retry-period=9s", "resource-lock=endpoints", "resource-name=A/b"]
)
def test_an_election_that_could_not_work_is_refused(flag, capsys):
    assert main(["run", f"--leader-elect-{flag}"]) == 2
    assert "leaderElection" in capsys.readouterr().err


def test_a_written_configuration_loads_again(tmp_path):
    path = tmp_path / "written.yaml"
    assert (
        main(
            [
                "run",
                "--scheduler-name=a",
                "--scheduler-name=b",
                "--kube-api-qps=7",
                f"--write-config-to={path}",
            ]
        )
        == 0
    )
    settings = load_settings(path)
    assert [profile.name for profile in settings.profiles] == ["a", "b"]
    assert settings.config.client_connection.qps == 7


def test_the_full_configuration_that_kube_scheduler_writes_loads(tmp_path):
    path = tmp_path / "written.yaml"
    argv = [
        binary("kube-scheduler"),
        "--master=https://127.0.0.1:1",
        "--secure-port=0",
        f"--write-config-to={path}",
    ]
    subprocess.run(argv, capture_output=True, check=True, timeout=60)
    written, default = (
        # 1.34 writes no weight for DynamicResources, which did not score yet.
        [
            (plugin.name, plugin.name == "DynamicResources" or weight)
            for plugin, weight in settings.profiles[0].scorers
        ]
        for settings in (load_settings(path), load_settings(None))
    )
    assert written == default
