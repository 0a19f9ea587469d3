# Every target sets up what it needs. Use `make test ARGS="tests/hosts -x"` to narrow a run.

PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$each && break; done)
BIN := .venv/bin
INSTALLED := .venv/.installed
CLIENTS := claude/2.1.358 codex/0.177.3 gemini/0.72.0 filesystem/2026.8.31 \
	typescript/7.1.2 vitest/4.1.12 jest/30.5.2
PACKAGE_claude := @anthropic-ai/claude-code
PACKAGE_codex := @openai/codex
PACKAGE_gemini := @google/gemini-cli
PACKAGE_filesystem := @modelcontextprotocol/server-filesystem
PACKAGE_typescript := typescript
PACKAGE_vitest := vitest
PACKAGE_jest := jest

.PHONY: schemas interface store demo test test-daemon fuzz lint format test-install setup clients

demo: $(INSTALLED)
	$(BIN)/knockon demo

test: $(INSTALLED) clients
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(or $(ARGS),-m 'not daemon and not install')

# The rest: tests that start real daemons and drive the real agents.
test-daemon: $(INSTALLED) clients
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m daemon

fuzz: $(INSTALLED)
	KNOCKON_TEST_FUZZ=$(or $(TIMES),20) $(BIN)/python -m pytest -q -n auto tests/fuzz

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

schemas: $(INSTALLED)
	$(BIN)/python -m schemas.generate

interface: schemas
	$(BIN)/python -m tests.compatibility.interface

store: $(INSTALLED)
	$(BIN)/python -m tests.compatibility.record $(or $(COMMIT),HEAD)

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements-dev.txt
	@test -n "$(PYTHON)" || { echo "Knockon needs Python 3.11 or newer. Set PYTHON to it."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -r requirements-dev.txt
	$(BIN)/python -m pip install -q --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

# The real agents and MCP server that the end-to-end tests drive. Those tests skip without them,
# except in CI.
clients: $(CLIENTS:%=.cache/clients/%) .cache/clients/langgraph/.installed .cache/pip-audit/2.10.1 \
	.cache/schemathesis/4.32.5

# Kept out of .venv, where its pytest plugin would slow down every test that runs pytest.
.cache/clients/langgraph/.installed: examples/requirements.txt | $(INSTALLED)
	rm -rf $(@D)
	$(BIN)/python -m pip install -q --disable-pip-version-check --no-deps --target $(@D) -r $<
	touch $@

define tool
	rm -rf $(@D)
	$(BIN)/python -m pip install -q --disable-pip-version-check --target $(@D) $(notdir $(@D))==$*
	touch $@
endef

.cache/pip-audit/%: | $(INSTALLED)
	$(tool)

.cache/schemathesis/%: | $(INSTALLED)
	$(tool)

.cache/clients/%:
	@if command -v npm >/dev/null; then \
		echo "Installing $(PACKAGE_$(*D)) $(*F) into $(@D)"; \
		rm -rf $(@D) && mkdir -p $(@D) \
		&& npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-package-lock \
			--loglevel error $(PACKAGE_$(*D))@$(*F) && touch $@ \
		|| echo "Could not install $(PACKAGE_$(*D)), so the tests that drive it cannot run."; \
	else echo "There is no npm, so the tests that drive $(PACKAGE_$(*D)) cannot run."; fi
