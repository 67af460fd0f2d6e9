PYTHON ?= python3
VENV ?= .venv
SEED ?= 0
BIN = $(VENV)/bin
OLDEST = $(VENV)/oldest
SERVING = $(VENV)/serving

# uv installs several times faster than pip, but reads none of pip's settings.
LINKS = $(addprefix --find-links ,$(PIP_FIND_LINKS))
INSTALL = $(BIN)/uv pip install --quiet $(LINKS)
PYTEST = pytest -n 2 --dist loadfile --no-loadscope-reorder

CORE_TESTS = $(addprefix tests/test_,$(addsuffix .py,spark absence adapt auto_with_labels \
	auto_without_labels comparisons containers export_sql files level_maps misreads \
	number_maps saving))

.PHONY: demo docs figures judge quick test lint test-oldest

demo: $(VENV)/.installed
	$(BIN)/sourceward demo

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build --fail-on-warning --quiet docs build/docs
	@echo "Open build/docs/index.html"

# A table for each claim of the README, from data that pip installs.
figures: export OMP_NUM_THREADS = 1
figures: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.installed_data build/data
	$(BIN)/python -m benchmarks.sound_feeds --data build/data
	$(BIN)/python -m benchmarks.feed_faults --data build/data --unseen
	$(BIN)/python -m benchmarks.later_rows --data build/data --methods auto retrained
	$(BIN)/python -m benchmarks.in_service --data build/data
	$(BIN)/python -m benchmarks.parallel_runs --tables 60

# Rebuilds src/sourceward/_fit/repair/judge.json, and prints how well it does.
judge: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m training --seed $(SEED)

quick: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/$(PYTEST) -q -x -m "not slow"

test: $(VENV)/.installed-dev $(VENV)/.installed-serving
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

# The small package, from its wheel, beside two libraries of models and nothing else.
$(VENV)/.installed-serving: serving/pyproject.toml $(shell find src -name '*.py') | $(BIN)/uv
	$(PYTHON) -m venv --without-pip $(SERVING)
	$(BIN)/uv build --quiet --wheel --clear $(LINKS) --out-dir build/serving serving
	$(INSTALL) --python $(SERVING)/bin/python --reinstall-package sourceward-serving \
		build/serving/*.whl lightgbm onnxruntime
	touch $@

$(VENV)/.installed-oldest: pyproject.toml | $(BIN)/uv
	$(PYTHON) -m venv --without-pip $(OLDEST)
	$(BIN)/python .ci/oldest_versions.py > $(OLDEST)/constraints.txt
	$(INSTALL) --python $(OLDEST)/bin/python -c $(OLDEST)/constraints.txt \
		-e ".[delta,onnx,polars,spark,sql,xlsx]" duckdb hypothesis pytest pytest-xdist \
		"psycopg[binary]"
	touch $@
