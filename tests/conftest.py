import pytest

from tests.support.simulate import Simulator

pytest.register_assert_rewrite(
    "tests.support.comparing",
    "tests.support.core",
    "tests.support.invariants",
    "tests.support.mixed_history",
    "tests.support.live",
    "tests.support.stuck",
)


@pytest.fixture
def simulate(tmp_path, capsys):
    return Simulator(tmp_path, capsys)
