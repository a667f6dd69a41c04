PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test test-slow lint bench notebooks

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/raytransfer run tune_configs/lsm_mountain_car.yaml seeds=5 explore_prob=0.1 \
		"methods=[auto, lsm, epsilon_greedy, greedy]" --out runs/demo_match
	$(BIN)/raytransfer run tune_configs/pong_rotated.yaml --out runs/demo_pong

test: $(READY)
	$(BIN)/pytest

# These start clusters, kill real workers, nodes and drivers, take storage away, and run the manual.
test-slow: $(READY)
	$(BIN)/pytest -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.dqn_throughput
	$(BIN)/python -m benchmarks.matching

notebooks: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[notebooks]"
	$(BIN)/jupyter execute notebooks/*.ipynb
