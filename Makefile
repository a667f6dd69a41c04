PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# Two files at a time: much of a test is one core starting Ray, or waiting for it.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
READY := .venv/.installed

.PHONY: install demo test test-slow lint bench notebooks

install: $(READY)

# Box2D is built from source, and does not declare the SWIG that its build needs.
$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) setuptools swig
	PATH="$(CURDIR)/$(BIN):$$PATH" $(INSTALL) --no-build-isolation box2d-py
	$(INSTALL) --editable ".[dev,box2d]"
	touch $@

demo: $(READY)
	$(BIN)/raytransfer run tune_configs/lsm_mountain_car.yaml seeds=5 explore_prob=0.1 \
		"methods=[auto, lsm, epsilon_greedy, greedy]" --out runs/demo_match
	$(BIN)/raytransfer run tune_configs/pong_rotated.yaml --out runs/demo_pong

test: $(READY)
	$(PYTEST)

# These start clusters, kill real workers, nodes and drivers, take storage away, and run the manual.
test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.dqn_throughput
	$(BIN)/python -m benchmarks.matching

notebooks: $(READY)
	$(INSTALL) --editable ".[notebooks]"
	$(BIN)/jupyter execute notebooks/*.ipynb
