PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test test-slurm lint

setup: .venv/installed

# Overrides go in ARGS, as in: make run ARGS="run.seed=1"
run: setup
	$(BIN)/python main.py $(ARGS)

test: setup
	$(BIN)/python -m pytest -n 2 $(ARGS)

test-slurm: setup
	tests/slurm/with_slurm.sh $(BIN)/python -m pytest tests/slurm $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or newer is needed: name one, as in make setup PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check -r requirements.txt
	touch $@
