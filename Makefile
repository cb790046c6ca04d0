PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint docs benchmarks

demo: $(READY)
	$(BIN)/fpsolve run cases/double_well.toml --check --plot

test: $(READY)
	$(BIN)/python -m pytest --numprocesses 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the parts of the docs that come from the code.
docs: $(READY)
	$(BIN)/python docs/generate.py

benchmarks: $(READY)
	$(BIN)/python -m pip install --quiet -e ".[benchmarks]"
	$(BIN)/python benchmarks/fokker_planck.py
	$(BIN)/python benchmarks/drift.py
	$(BIN)/python benchmarks/transport.py
	$(BIN)/python benchmarks/meshes.py
	$(BIN)/python benchmarks/flows.py
	$(BIN)/python benchmarks/divergences.py
	$(BIN)/python benchmarks/paths.py
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/particles.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/tables.py

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
