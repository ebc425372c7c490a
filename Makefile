PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal --durations 10

.PHONY: demo test thorough quick lint bench notebooks

demo: $(VENV)/.package
	$(BIN)/keras-seq demo

test: $(VENV)/.dev
	KERAS_BACKEND=tensorflow $(PYTEST) -m "not thorough"
	KERAS_BACKEND=jax $(PYTEST) -m "portable and not slow and not thorough"
	KERAS_BACKEND=torch $(PYTEST) -m "portable and not slow and not thorough"

thorough: $(VENV)/.dev
	KERAS_BACKEND=tensorflow $(PYTEST) -m thorough
	KERAS_BACKEND=jax $(PYTEST) -m "portable and (slow or thorough)"
	KERAS_BACKEND=torch $(PYTEST) -m "portable and (slow or thorough)"

quick: $(VENV)/.dev
	KERAS_BACKEND=tensorflow $(PYTEST) -m "not slow and not thorough"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(PARTS)

notebooks: $(VENV)/.dev
	$(BIN)/python -m tests.notebook_runner $(NOTEBOOKS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ $(VENV)/.package
