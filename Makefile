# Needs only Python 3.11+ and make. Each target sets up .venv with what it uses, at the pinned versions.

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python $(NEW_ENOUGH) 2>/dev/null && echo $$python && break; done)
unexport PYTHONDONTWRITEBYTECODE # or each of the many processes compiles the package again
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
TEST_TOOLS := cryptography hypothesis pytest pytest-asyncio pytest-timeout pytest-xdist
# What leans on a dependency: values, dialling, the embedded server, the command line and the search.
DEPENDENCY_TESTS := $(addprefix tests/,store memory effects redis/test_resend.py runs/test_schedules.py \
	release/test_private_parts.py redis/test_own_clients.py redis/test_urls.py embedded/test_fakeredis_server.py cli/test_cli_project.py \
	workers/test_documents.py workers/test_search.py types/test_typed_programs.py worker/test_steps.py)
# What leans on Python itself: asyncio, threads and annotations.
PYTHON_TESTS := $(addprefix tests/,store effects replay worker types/test_typed_programs.py cli/test_cli_project.py)
FRAMEWORK_TESTS := tests/integrations tests/redis/test_own_clients.py tests/release/test_private_parts.py
OTHER_SERVERS := cluster or acl or (fakeredis and not test_fakeredis)
SLOW := test_processes or to_the_baseline or ten_thousand or killed_at_random or long_handler or test_same_replay
# These build, type-check, load, browse or run the whole product, and take half of the time.
LONG_TESTS := $(addprefix tests/,load test_docs.py test_editors.py types/test_type_checkers.py release/test_dumps.py \
	ui/test_ui_browser.py ui/test_ui_on_call.py ui/test_ui_shared.py cli/test_cli_dev.py diagnostics/test_check_command.py \
	workers/test_demo_command.py workers/test_example_packaging.py workers/test_example_chat.py)

.PHONY: demo test test-all test-installs test-real-model test-newest test-lowest test-python lint pins

demo: .venv/demo.installed
	@$(BIN)/memfence demo $(ARGS)

# More processes than cores, since many tests wait for a lease or a timer.
test: .venv/dev.installed
	$(BIN)/pytest -n 6 --dist worksteal $(if $(LONG),,$(addprefix --ignore=,$(LONG_TESTS))) $(ARGS)

# Also what tests/selection.py leaves out: each server with both clients, more seeds and larger sizes.
test-all:
	$(MAKE) test LONG=1 ARGS='--all $(ARGS)'

# The README's program, the tutorial and the demo, installed as a user would: elsewhere, and with no pins.
test-installs: .venv/dev.installed
	$(INSTALL) uv
	$(BIN)/pytest -n 2 tests/release/installs.py $(ARGS)

# What leans most on a dependency, on the newest versions that pyproject.toml allows.
test-newest: | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/$@
	$(BIN)/uv pip install --quiet --refresh --python .venv/$@ --editable ".[dev,langgraph,pydantic-ai,openai-agents,mcp,encrypt]"
	.venv/$@/bin/pytest --few -n 4 --dist worksteal $(FRAMEWORK_TESTS) -k "not ($(OTHER_SERVERS) or killed_agent)" $(ARGS)

# The example chat and each framework, with a real small model. It needs llama-server on PATH, and Chromium.
test-real-model: .venv/dev.installed
	$(INSTALL) uv
	test -f .venv/small.gguf || $(BIN)/uv run --no-project --with gguf,huggingface-hub,ml-dtypes,safetensors \
		python tests/real_model/make_gguf.py HuggingFaceTB/SmolLM2-360M-Instruct .venv/small.gguf
	MEMFENCE_TEST_GGUF=.venv/small.gguf $(BIN)/pytest tests/real_model/adapters.py tests/real_model/chat.py $(ARGS)

# On the lowest versions that pyproject.toml allows.
test-lowest: | $(BIN)/pip
	$(call test_plain_install,lowest,$(DEPENDENCY_TESTS))

# On another Python: make test-python PYTHON=python3.14
test-python: | $(BIN)/pip
	$(call test_plain_install,demo,$(PYTHON_TESTS))

define test_plain_install
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(shell command -v $(PYTHON)) .venv/$@
	$(BIN)/uv pip install --quiet --python .venv/$@ --no-deps --requirement requirements/$1.txt --editable .
	$(BIN)/uv pip install --quiet --python .venv/$@ --constraint requirements/dev.txt $(TEST_TOOLS)
	.venv/$@/bin/pytest -p no:anyio --few -n 6 --dist worksteal $2 -k "not ($(OTHER_SERVERS) or $(SLOW))" $(ARGS)
endef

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
	$(COMPILE) --resolution lowest-direct --upgrade --output-file requirements/lowest.txt

# With uv, since pip takes minutes over so many packages.
.venv/dev.installed: requirements/dev.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --no-deps --requirement $< --editable .
	@touch $@

.venv/demo.installed: requirements/demo.txt pyproject.toml | $(BIN)/pip
	@echo "Installing $< into .venv" >&2
	@$(INSTALL) --no-deps --requirement $< --editable .
	@touch $@

$(BIN)/pip:
	@$(or $(PYTHON),$(error Python 3.11 or later is not on PATH. Install it, or run make PYTHON=/path/to/python)) -m venv .venv
