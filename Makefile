PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
# By default the files with the fewest tests come last, and those are the slowest.
SIDE_BY_SIDE := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-alone test-patient test-quick lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fedtally demo

test: install
	$(SIDE_BY_SIDE) -m 'not alone and not patient'
	$(MAKE) --jobs 2 --output-sync test-alone test-patient

test-alone: install
	$(BIN)/pytest -m alone

test-patient: install
	OMP_NUM_THREADS=1 nice -n 19 $(BIN)/pytest -m patient

test-quick: install
	$(SIDE_BY_SIDE) -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
