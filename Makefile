PYTHON ?= python3
PORT ?= 9092
SEED ?= 1
BENCH ?= end_to_end latency scaling trees drift
BIN := .venv/bin

.PHONY: setup demo test lint kafka bench soak lock

setup: .venv/.runtime

demo: .venv/.runtime
	$(BIN)/thalweg demo

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

kafka: .venv/.runtime
	$(BIN)/python -m tests.support.apache_kafka --port $(PORT)

# One at a time: make bench BENCH=latency
bench: .venv/.dev .venv-peers/.installed
	@for name in $(BENCH); do .venv$$(case $$name in trees|drift) echo -peers;; esac)/bin/python -m benchmarks.$$name || exit; done

soak: .venv/.dev
	$(BIN)/python -m tests.faults.soak --seed $(SEED)

# Needs uv. The lock holds versions only, so it works with any package index.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate --no-header \
		pyproject.toml -o requirements.lock

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Thalweg needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
