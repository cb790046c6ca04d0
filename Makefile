PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test quick lint docs site benchmarks compatibility test-lowest test-newest

demo: $(READY)
	$(BIN)/fpsolve run cases/double_well.toml --check --plot

test: $(READY)
	$(BIN)/python -m pytest --numprocesses 2

# The numerical core, in under a minute once the kernels are compiled.
CORE := api discretisation expressions fluxes integrators/exponential linalg mesh stationary terms
quick: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 $(CORE:%=tests/%)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the parts of the docs that come from the code: the reference's tables, and the guides' figures and output.
docs: $(READY)
	$(BIN)/python docs/generate.py

site: $(READY)
	rm -rf build/site
	$(BIN)/python docs/build_site.py build/site

benchmarks: $(READY)
	$(BIN)/python -m pip install --quiet -e ".[benchmarks]"
	for script in $$(grep -l __main__ benchmarks/*.py); do $(BIN)/python $$script || exit; done

# The bundled cases, the readers and sweeps, on the lowest versions that pyproject.toml allows and on the newest Python.
# PYTHON must be the oldest Python that it allows, since only that has wheels of those versions.
compatibility: test-lowest test-newest

TESTS ?= tests/test_docs.py::test_bundled_case tests/io/tables tests/io/meshes tests/io/files tests/sweeps \
	tests/problems/test_fipy.py
test-lowest: INTERPRETER = $(PYTHON)
test-lowest: RESOLUTION = lowest-direct
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-lowest test-newest:
	rm -rf build/lib
	$(INTERPRETER) -m venv --clear build/$@
	build/$@/bin/python -m pip install --quiet hypothesis pytest uv
	build/$@/bin/uv pip install --python build/$@ --resolution $(RESOLUTION) --reinstall-package fpsolve ".[all]"
	build/$@/bin/pytest --disable-warnings $(TESTS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
