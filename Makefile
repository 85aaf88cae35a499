PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test test-quick lint package-check

demo: .venv/installed
	cd examples/slu && ../../$(BIN)/brainpy configFile=SLUHandsOn.cntk

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal

test-quick: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal --quick

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package-check: .venv/installed-dev
	.ci/package-check

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed
