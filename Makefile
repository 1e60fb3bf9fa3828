PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PARALLEL ?= --numprocesses 3 --dist loadgroup --no-loadscope-reorder
# The summary lists each skipped test with its reason, beside failures and errors.
PYTEST := $(BIN)/pytest -rfEs

.PHONY: demo docs test test-fast test-gpu test-releases lint lock

demo: $(READY)
	$(BIN)/twinrun demo

docs: $(READY)
	$(BIN)/mkdocs build --strict

test: $(READY)
	$(PYTEST) $(PARALLEL)

test-fast: $(READY)
	$(PYTEST) $(PARALLEL) -m "not docker and not cluster and not vllm and not slow and not releases and not gpu"

test-gpu: $(READY)
	$(PYTEST) -m gpu tests/gpu

test-releases: $(READY)
	$(PYTEST) -m releases

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra audio --group dev --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(READY): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements.lock --editable .
	touch $@
