PYTHON ?= python3
PORT ?= 9092
SEED ?= 1
BENCH ?= end_to_end pipelines latency light_load scaling late_labels derived keys trees drift acquisition bandits training replay promotion
BIN := .venv/bin

.NOTPARALLEL:
.PHONY: setup demo test lint kafka bench soak lock

setup: .venv/.runtime

demo: .venv/.runtime
	$(BIN)/thalweg demo

test: .venv/.dev
	$(BIN)/python -m tests.support.preloaded # compiles the kernels once, not in each test process
	$(BIN)/python -m tests.support.release # likewise those of the release that the upgrade test starts from
	$(BIN)/pytest -m "not long" --numprocesses 3 --dist worksteal # more than the cores, as many tests wait for Kafka

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

kafka: .venv/.runtime
	$(BIN)/python -m tests.support.apache_kafka --port $(PORT)

# One at a time: make bench BENCH=latency. With its flags: make bench BENCH=end_to_end FLAGS="--only thalweg release"
bench: $(BENCH:%=bench-%)

bench-acquisition: bench-labelling

bench-late_labels bench-trees bench-drift: bench-%: .venv/.dev .venv-peers/.installed
	$(BIN)/python -m benchmarks.$* --capymoa-python "$(CURDIR)"/.venv-peers/bin/python $(FLAGS)

bench-%: .venv/.dev .venv-peers/.installed
	$(BIN)/python -m benchmarks.$* $(FLAGS)

soak: .venv/.dev
	$(BIN)/pytest -m long
	$(BIN)/python -m tests.faults.other_cpus
	$(BIN)/python -m tests.faults.soak --seed $(SEED) $(FLAGS)

# Needs uv. The locks hold versions only, so they work with any package index.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header
lock:
	$(LOCK) --all-extras pyproject.toml -o requirements.lock
	$(LOCK) benchmarks/peers/requirements.in -o benchmarks/peers/requirements.lock

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Thalweg needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,own-model,train]'
	touch $@

.venv-peers/.installed: benchmarks/peers/requirements.lock
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
