PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo bench test chaos lint manifest constraints

demo: .venv/installed
	@PATH="$(BIN):$$PATH" sh examples/demo.sh

# make bench WORKLOADS="basic steady"
bench: .venv/installed
	$(BIN)/python -m benchmarks.live $(WORKLOADS) --json bench.json
	$(BIN)/python -m benchmarks.core bench.json

test: .venv/installed
	$(BIN)/pytest

# make chaos SEEDS="1 2 3"
chaos: .venv/installed
	$(BIN)/python -m tests.chaos $(SEEDS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manifest: .venv/installed
	$(BIN)/python -m tests.support.chart > deploy/berth.yaml

# Pins the newest versions that pyproject.toml allows.
constraints:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
