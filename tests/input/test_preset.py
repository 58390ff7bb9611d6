import pytest

from berth.cli import preset_flags
from berth.cli.terminal import Parser
from berth.framework.policy import Policy
from tests.support import gpus as g
from tests.support import objects as o


def policy_of(*flags):
    parser = Parser(prog="berth")
    parser.add_argument("paths", nargs="*")
    preset_flags.add_arguments(parser)
    return preset_flags.policy(parser.parse_args(flags))


def test_a_parts_own_flag_wins_and_takes_no_path_for_its_value():
    assert policy_of() == Policy()
    assert policy_of("--packing", "cluster/") == Policy(packing=True)
    chosen = policy_of("--moves=false", "--preset", "gpu", "--min-runtime=1m30s")
    assert (chosen.moves, chosen.packing, chosen.backfill, chosen.min_runtime) == (False, True, True, 90)
    assert policy_of(*preset_flags.flags_for(chosen)) == chosen


@pytest.mark.parametrize("flag", ["--preset=cpu", "--packing=maybe", "--min-runtime=-1s", "--min-runtime=5"])
def test_a_bad_value_names_its_flag(flag, capsys):
    with pytest.raises(SystemExit):
        policy_of(flag)
    assert flag.partition("=")[0] in capsys.readouterr().err


def test_the_preset_packs_on_top_of_a_configuration(simulate, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(str(o.configuration(profiles=[{"schedulerName": "batch"}])))
    objects = [*g.node("a"), *g.node("b"), *[g.counting(f"p{i}", schedulerName="batch") for i in range(2)]]
    assert set(simulate(*objects, flags=["--config", config]).nodes.values()) == {"a", "b"}
    assert set(simulate(*objects, flags=["--config", config, "--preset=gpu"]).nodes.values()) == {"a"}
