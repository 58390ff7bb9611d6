"""What can be checked of the Dockerfile without building it."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
STEPS = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]


def test_the_build_is_given_every_file_that_the_package_needs():
    copied = {each for step in STEPS if step[0] == "COPY" and "--from" not in step[1] for each in step[1:-1]}
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"pyproject.toml", "constraints.txt", "src", project["readme"]} <= copied <= allowed
    assert all((ROOT / each).exists() for each in copied)


def test_its_user_is_a_number_that_run_as_non_root_accepts():
    (user,) = [step[1] for step in STEPS if step[0] == "USER"]
    assert int(user.partition(":")[0]) > 0
