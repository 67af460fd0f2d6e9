PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

CORE_TESTS = $(addprefix tests/test_,$(addsuffix .py,absence adapt auto_with_labels \
	auto_without_labels comparisons containers export_sql files level_maps number_maps saving))

.PHONY: demo test lint test-oldest

demo: $(VENV)/.installed
	$(BIN)/sourceward demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ $(VENV)/.installed

# The direct dependencies at the lowest versions that pyproject.toml allows.
test-oldest: $(VENV)/.installed-oldest
	$(VENV)/oldest/bin/pytest -n 2 --dist loadfile -W default $(CORE_TESTS)

$(VENV)/.installed-oldest: pyproject.toml
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/python .ci/oldest_versions.py > $(VENV)/oldest/constraints.txt
	$(VENV)/oldest/bin/python -m pip install --quiet -c $(VENV)/oldest/constraints.txt \
		-e ".[onnx,polars,sql,xlsx]" duckdb hypothesis pytest pytest-xdist "psycopg[binary]"
	touch $@
