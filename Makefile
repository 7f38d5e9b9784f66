PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-faults lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/knuckleflow demo

test: $(INSTALLED)
	$(BIN)/pytest --ignore tests/faults --ignore tests/trained

# Needs Chromium, PostgreSQL, OpenSSL, ShellCheck and Docker Compose; tests skip where theirs is missing.
test-faults: $(INSTALLED)
	$(BIN)/pytest tests/faults tests/trained

# mypy and import-linter can't follow the mapping of flows/, tasks/ and infra/, so they read an installed tree.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache \
		knuckleflow ../../examples ../../benchmarks
	cd build/typed && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

# On drawn hands, or with DATA=../shared/data on photographs. Scripts that run networks in their own process get the
# workers' allocator.
BENCH := $(if $(DATA),--data $(DATA))
ALLOCATOR := MALLOC_TRIM_THRESHOLD_=2147483648 MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_ARENA_MAX=1
bench: $(INSTALLED)
	$(BIN)/python benchmarks/job.py $(BENCH)
	$(BIN)/python benchmarks/workers.py $(BENCH)
	$(BIN)/python benchmarks/nights.py $(BENCH)
	$(BIN)/python benchmarks/commands.py $(BENCH)
	$(ALLOCATOR) $(BIN)/python benchmarks/training.py $(BENCH)
	$(ALLOCATOR) $(BIN)/python benchmarks/stages.py $(BENCH)
	$(BIN)/python benchmarks/functions.py
	$(BIN)/python benchmarks/fusion.py
	$(BIN)/python benchmarks/descriptors.py
	$(BIN)/python benchmarks/matching.py
