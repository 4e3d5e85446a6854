PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest

.PHONY: install bytecode demo lint test test-quick test-slow test-alone test-patient
.PHONY: test-lowest test-lowest-light test-image

install: .venv/.installed

# Containers can't write bytecode for the packages that they borrow, so it is compiled here. The
# packages' own tests are left out, and so is any file that is written for a later Python.
.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/site-packages/.*/tests/' .venv/lib || true
	touch $@

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile fedtally again.
bytecode: install
	$(BIN)/python -m compileall -q client common deploy fedtally server

demo: install
	$(BIN)/fedtally demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: test-quick
	$(MAKE) test-slow

test-quick: bytecode
	$(PYTEST) --numprocesses 2 --dist worksteal -m 'not slow'

# A file stays on one worker, which keeps its containers and its browser. Files go in their own
# order: by default those with the fewest tests would come last, and they are the slowest.
test-slow: bytecode
	$(PYTEST) --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'slow and not alone and not patient'
	$(MAKE) --jobs 2 --output-sync test-alone test-patient

test-alone: bytecode
	$(BIN)/pytest -m 'slow and alone'

test-patient: bytecode
	nice -n 19 env $(PYTEST) -m 'slow and patient and not alone'

# The image that members really get, with nothing borrowed. Building it takes too long for CI.
test-image: bytecode
	FEDTALLY_TEST_IMAGE=1 $(PYTEST) tests/system/test_real_image.py

# The oldest release of each dependency that pyproject.toml allows, with the newest of all others.
LOWEST := .venv/lowest
LOWEST_TESTS ?= -m 'not slow'
EXTRAS := bench onnx pretrained tracking
LIGHT := httpx|jinja2|openpyxl|pydantic|rich|safetensors|threadpoolctl|tomlkit|typer|xlrd

$(LOWEST).txt: .venv/.installed
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --no-annotate \
		$(addprefix --extra ,$(EXTRAS)) pyproject.toml >$@.new
	mv $@.new $@

# A second environment, with a torch of its own.
test-lowest: $(LOWEST).txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $< --editable '.[dev]'
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(LOWEST_TESTS)

# Only the small packages, laid over the usual environment, which is quick enough for CI.
test-lowest-light: $(LOWEST).txt
	rm -rf $(LOWEST)-light
	grep -E '^($(LIGHT))==' $< | \
		$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(LOWEST)-light --requirement -
	PYTHONPATH=$(CURDIR)/$(LOWEST)-light $(PYTEST) -m 'not slow' \
		tests/unit/cli/test_main.py tests/unit/cli/test_init.py tests/unit/bench/test_paper.py
