PYTHON ?= python3
VENV ?= .venv
SEED ?= 0
BIN = $(VENV)/bin
OLDEST = $(VENV)/oldest

# uv installs several times faster than pip, but reads none of pip's settings.
INSTALL = $(BIN)/uv pip install --quiet $(addprefix --find-links ,$(PIP_FIND_LINKS))
PYTEST = pytest -n 2 --dist loadfile --no-loadscope-reorder

CORE_TESTS = $(addprefix tests/test_,$(addsuffix .py,spark absence adapt auto_with_labels \
	auto_without_labels comparisons containers export_sql files level_maps misreads \
	number_maps saving))

.PHONY: demo docs judge quick test lint test-oldest

demo: $(VENV)/.installed
	$(BIN)/sourceward demo

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build --fail-on-warning --quiet docs build/docs
	@echo "Open build/docs/index.html"

# Rebuilds src/sourceward/_fit/repair/judge.json, and prints how well it does.
judge: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m training --seed $(SEED)

quick: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/$(PYTEST) -q -x -m "not slow"

test: $(VENV)/.installed-dev
	$(BIN)/$(PYTEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The direct dependencies at the lowest versions that pyproject.toml allows.
test-oldest: $(VENV)/.installed-oldest
	SPARK_MASTER='local[1]' $(OLDEST)/bin/$(PYTEST) -W default $(CORE_TESTS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python -e ".[dev]"
	touch $@ $(VENV)/.installed $(VENV)/.installed-docs

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python -e ".[docs]"
	touch $@ $(VENV)/.installed

$(VENV)/.installed-oldest: pyproject.toml | $(BIN)/uv
	$(PYTHON) -m venv --without-pip $(OLDEST)
	$(BIN)/python .ci/oldest_versions.py > $(OLDEST)/constraints.txt
	$(INSTALL) --python $(OLDEST)/bin/python -c $(OLDEST)/constraints.txt \
		-e ".[delta,onnx,polars,spark,sql,xlsx]" duckdb hypothesis pytest pytest-xdist \
		"psycopg[binary]"
	touch $@
