# Needs only Python 3.11+ and make. Each target sets up .venv with what it uses, at the pinned versions.

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python $(NEW_ENOUGH) 2>/dev/null && echo $$python && break; done)
unexport PYTHONDONTWRITEBYTECODE # or each of the many processes compiles the package again
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: demo test lint pins

demo: .venv/demo.installed
	@$(BIN)/memfence demo $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest -n 4 $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache

# Follows pyproject.toml and keeps the versions that still fit. For the newest: make pins ARGS=--upgrade
pins: | $(BIN)/pip
	$(INSTALL) uv
	$(COMPILE) --all-extras --output-file requirements/dev.txt $(ARGS)
	$(COMPILE) --constraint requirements/dev.txt --output-file requirements/demo.txt

.venv/%.installed: requirements/%.txt pyproject.toml | $(BIN)/pip
	@echo "Installing $< into .venv" >&2
	@$(INSTALL) --no-deps --requirement $< --editable .
	@touch $@

$(BIN)/pip:
	@$(or $(PYTHON),$(error Python 3.11 or later is not on PATH. Install it, or run make PYTHON=/path/to/python)) -m venv .venv
