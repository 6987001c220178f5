PYTHON ?= python3
BIN = .venv/bin
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --dist=worksteal

.PHONY: ozone test test-cluster test-local quick lint docs versions

ozone: .venv/installed
	$(BIN)/clusterbf run jobs/ozone.toml

# The cluster tests mostly wait, so they run beside the others.
test: .venv/installed-test
	$(MAKE) --jobs=2 --output-sync=target test-cluster test-local

test-cluster:
	$(PYTEST) -m cluster

test-local:
	$(PYTEST) -m "not cluster"

quick: .venv/installed-test
	$(PYTEST) -m "not cluster and not slow"

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs site

versions:
	.ci/versions

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@
