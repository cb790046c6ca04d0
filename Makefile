PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint docs site benchmarks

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

site: $(READY)
	rm -rf build/site
	$(BIN)/python docs/build_site.py build/site

benchmarks: $(READY)
	$(BIN)/python -m pip install --quiet -e ".[benchmarks]"
	for script in $$(grep -l __main__ benchmarks/*.py); do $(BIN)/python $$script || exit; done

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
