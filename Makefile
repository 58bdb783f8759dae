PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Ray and S3 clients probe outside addresses, so they run where there is no way out. Needs root.
SANDBOX := unshare --net --mount --pid --fork --mount-proc --kill-child sh tests/cluster/sandbox.sh

# Without cached bytecode, every start of the command compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-cluster lint bench bench-text bench-reading bench-scale bench-cluster faults soak clean

# With ARGS, a real job. Without, a demonstration on a small flaky site on loopback.
run: $(VENV)/installed
ifdef ARGS
	$(BIN)/crawler sync $(ARGS)
else
	@$(BIN)/python -m demo
endif

test: $(VENV)/installed-test
	$(BIN)/pytest -q -n 4 $(ARGS)

test-cluster: $(VENV)/installed-dev
	$(SANDBOX) $(BIN)/pytest -q tests/cluster $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/crawler check --offline *.md docs

bench: $(VENV)/installed-test
	$(BIN)/python -m benchmarks $(ARGS)

bench-text: $(VENV)/installed-test
	$(BIN)/pip install -q -c constraints.txt -r benchmarks/peers/text.txt
	$(BIN)/python -m benchmarks.text_quality $(ARGS)

bench-reading: $(VENV)/installed-test
	$(BIN)/python -m benchmarks.reading $(ARGS)

bench-scale: $(VENV)/installed-test
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-cluster: $(VENV)/installed-dev
	$(SANDBOX) $(BIN)/python -m benchmarks.scale ray $(ARGS)

faults: $(VENV)/installed-test
	$(BIN)/python -m tests.scenarios.faults $(ARGS)

soak: $(VENV)/installed-test
	$(BIN)/python -m tests.scenarios.soak $(ARGS)

clean:
	rm -rf $(VENV) .bench .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or newer is needed; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

$(VENV)/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[test]'
	@touch $(VENV)/installed $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $(VENV)/installed $(VENV)/installed-test $@
