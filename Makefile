PYTHON ?= python3
BIN := .venv/bin

# Tests and benchmarks start Berth hundreds of times, and would compile it anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo bench bench-replay soak test browser promtool chaos lint manifest constraints

demo: .venv/installed
	@PATH="$(BIN):$$PATH" sh examples/demo.sh

# make bench WORKLOADS="basic steady" ROUNDS=3 BASELINE=../other-checkout/.venv/bin/berth
bench: .venv/installed
	$(BIN)/python -m benchmarks.live $(WORKLOADS) --rounds $(or $(ROUNDS),1) $(if $(BASELINE),--baseline $(BASELINE)) --json bench.json
	$(BIN)/python -m benchmarks.core bench.json
	$(if $(WORKLOADS),,$(BIN)/python -m benchmarks.contention)
	$(if $(WORKLOADS),,$(BIN)/python -m benchmarks.queues)
	$(if $(WORKLOADS),,$(BIN)/python -m benchmarks.gpus)
	$(if $(WORKLOADS),,$(BIN)/python -m benchmarks.dashboard)

# A million pods through one scheduler. It takes over half an hour.
soak: .venv/installed
	$(BIN)/python -m benchmarks.memory

# make bench-replay PODS="10000 100000"
bench-replay: .venv/installed
	$(BIN)/python -m benchmarks.replay $(if $(PODS),--pods $(PODS))

# Live tests mostly wait, so three processes keep two cores busy. Each has a control plane of its own.
test: .venv/installed browser promtool
	$(BIN)/pytest --numprocesses 3 --dist loadfile

# The system's Chromium if there is one or root can install it, and otherwise Playwright's own.
browser: .venv/installed
	@test -n "$$CHROMIUM" || command -v chromium > /dev/null \
		|| { test "$$(id -u)" = 0 && test -f /etc/debian_version && ! grep -qs '^ID=ubuntu' /etc/os-release \
			&& apt-get update -qq \
			&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium > /dev/null; } \
		|| $(BIN)/playwright install --only-shell chromium

# From Debian's package, which is only unpacked, since installing it would start a server.
# Elsewhere, put promtool on PATH; without it one test is skipped.
promtool: .venv/installed
	-@command -v promtool > /dev/null || test -x $(BIN)/promtool || ! command -v apt-get > /dev/null \
		|| { cd .venv && { test "$$(id -u)" != 0 || apt-get update -qq; } && apt-get download -qq prometheus \
			&& dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x -C bin --strip-components=3 ./usr/bin/promtool \
			&& rm prometheus_*.deb; }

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
