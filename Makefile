PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := $(BIN)/python -m pip install --quiet
# Each pytest worker compiles the kernels for itself while the cache is cold, so more would gain little.
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all test-bounds test-spark test-package lint bench sql reference tour

demo: $(VENV)/.demo
	$(BIN)/python examples/penguins.py

# The quick tier: each case on one engine. tests/conftest.py describes the tiers.
test: $(VENV)/.test
	$(PYTEST)

# The full tier: each case on every engine that it applies to.
test-all: $(VENV)/.test
	$(PYTEST) --full

# The kernels' tests again, with every array access in compiled code checked.
test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(PYTEST) --full tests/api/test_keys.py tests/api/test_inputs.py tests/polars
	NUMBA_BOUNDSCHECK=1 $(PYTEST) --full tests/conformance tests/unit -k "kernel or in-memory"

test-spark: $(VENV)/.spark
	$(BIN)/python -m pytest --full -m spark

test-package: $(VENV)/.test
	$(BIN)/python -m pytest --full -m package

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

sql: $(VENV)/.base
	$(BIN)/python -m gaussmle.sql > sql/gauss.sql

reference: $(VENV)/.test
	$(BIN)/python scripts/generate_reference.py

# The first run compiles, so that the stored one shows no notice of it.
tour: $(VENV)/.test
	$(BIN)/jupyter execute examples/tour.ipynb
	$(BIN)/jupyter execute --inplace examples/tour.ipynb

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=26.2"
	$(PIP) --editable .
	touch $@

$(VENV)/.demo: $(VENV)/.base
	$(PIP) --group demo
	touch $@

# The SQL file is also tested in DuckDB's long-term release, which cannot share an environment with 2.0.
$(VENV)/.test: $(VENV)/.base
	$(PIP) --editable ".[plot]" --group test --group lint
	$(PIP) --upgrade --target $(VENV)/duckdb-lts "duckdb-cli==1.4.*"
	touch $@

$(VENV)/.spark: $(VENV)/.test
	$(PIP) --editable ".[spark]"
	touch $@
