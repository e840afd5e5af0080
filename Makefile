PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The quickstart leaves out the test requirements, of which fpsample may need a compiler.
RUNNABLE := .venv/.runnable
REQUIREMENTS := setup.py pyproject.toml $(wildcard requirements/*.txt)

.PHONY: quickstart test lint docs install

quickstart: $(RUNNABLE)
	$(BIN)/python tools/train.py configs/pointsd/quickstart.py

test: $(INSTALLED)
	$(BIN)/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python .ci/lint_imports.py
	$(BIN)/python .ci/check_licenses.py

docs: $(RUNNABLE)
	$(BIN)/python docs/build_api.py

install: $(INSTALLED)

$(RUNNABLE): $(REQUIREMENTS)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(INSTALLED): $(REQUIREMENTS)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[test]"
	touch $@ $(RUNNABLE)
