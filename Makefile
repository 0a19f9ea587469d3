# Every target sets up what it needs. Use `make test ARGS="tests/hosts -x"` to narrow a run.

PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$each && break; done)
BIN := .venv/bin
INSTALLED := .venv/.installed
CLAUDE_VERSION := 2.1.358
CLAUDE := .cache/clients/claude

.PHONY: demo test lint format test-install setup clients

demo: $(INSTALLED)
	$(BIN)/knockon demo

test: $(INSTALLED) clients
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Installs the wheel, and the last commit through git, each into an empty environment.
test-install: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 -m install tests/end_to_end

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements-dev.txt
	@test -n "$(PYTHON)" || { echo "Knockon needs Python 3.11 or newer. Set PYTHON to it."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -r requirements-dev.txt
	$(BIN)/python -m pip install -q --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

# The real agents that the end-to-end tests drive. Those tests skip without them, except in CI.
clients: $(CLAUDE)/$(CLAUDE_VERSION)

$(CLAUDE)/$(CLAUDE_VERSION):
	@if command -v npm >/dev/null; then \
		echo "Installing Claude Code $(CLAUDE_VERSION) into $(CLAUDE)"; \
		rm -rf $(CLAUDE) && mkdir -p $(CLAUDE) \
		&& npm install --prefix $(CLAUDE) --ignore-scripts --no-audit --no-fund --no-package-lock \
			--loglevel error @anthropic-ai/claude-code@$(CLAUDE_VERSION) && touch $@ \
		|| echo "Could not install Claude Code, so the tests that drive it cannot run."; \
	else echo "There is no npm, so the tests that drive Claude Code cannot run."; fi
