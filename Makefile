PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PARTS := runtime verify export cli

.PHONY: test lint benchmark

test: $(VENV)/.installed
	$(BIN)/pytest

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/edgewright
	for part in $(PARTS); do ln -sfn ../../../$$part build/typing/edgewright/$$part; done
	cd build/typing && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml -p edgewright

benchmark: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[benchmarks]"
	$(BIN)/python benchmarks/speed.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
