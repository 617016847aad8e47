# Each target sets up .venv by itself, from the versions in requirements.lock.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test lint lock

demo: .venv/has-base
	$(BIN)/camshaft demo

test: .venv/has-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. PyTorch is left out, as each platform has a build of its own.
lock:
	uv pip compile pyproject.toml --extra dev --extra hexagon --extra cluster --extra examples \
		--extra video --extra bags --universal --python-version 3.11 --no-header --no-annotate --quiet \
		--output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

# Any extra: make .venv/has-hexagon
.venv/has-%: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	@touch $@
