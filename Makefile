PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal --durations 10
# Many tests compile the same programs.
ON_JAX := KERAS_BACKEND=jax JAX_COMPILATION_CACHE_DIR=$(abspath $(VENV))/jax-cache JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0
# CI runs these on the other two backends, and `make thorough` on JAX.
SLOW_ON_JAX := tests/callbacks/checkpoint/test_folder.py tests/callbacks/checkpoint/test_notebook_habits.py

# Most of the dependencies' modules are never imported, so bytecode is written on first use and not on install.
INSTALL := $(BIN)/pip install -q --no-compile
BUILT_FROM := setup.cfg setup.py keras_seq/_native/cpp/kernel.cpp $(wildcard keras_seq/_native/cpp/*.h)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test thorough oldest quick lint docs wheel bench notebooks

demo: $(VENV)/.package
	$(BIN)/keras-seq demo

test: $(VENV)/.dev
	KERAS_BACKEND=tensorflow $(PYTEST) -m "not thorough"
	KERAS_SEQ_NATIVE=0 KERAS_BACKEND=tensorflow $(PYTEST) -m "not thorough" tests/layers/test_recurrent.py
	$(ON_JAX) $(PYTEST) -m "portable and not slow and not thorough" $(addprefix --ignore ,$(SLOW_ON_JAX))
	KERAS_BACKEND=torch $(PYTEST) -m "portable and not slow and not thorough"

thorough: $(VENV)/.dev
	KERAS_BACKEND=tensorflow $(PYTEST) -m thorough
	$(ON_JAX) $(PYTEST) -m "portable and (slow or thorough)"
	$(ON_JAX) $(PYTEST) -m "portable and not slow and not thorough" $(SLOW_ON_JAX)
	KERAS_BACKEND=torch $(PYTEST) -m "portable and (slow or thorough)"

oldest:
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install -q --no-compile -c tests/oldest.txt -e ".[dev]"
	KERAS_BACKEND=tensorflow build/oldest/bin/python -m pytest -q -n 2 --dist worksteal -m "not thorough"

quick: $(VENV)/.dev
	KERAS_BACKEND=tensorflow $(PYTEST) -m "not slow and not thorough"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

wheel: $(VENV)/.dev
	.ci/wheel $(BIN)/python

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(PARTS)

notebooks: $(VENV)/.dev
	$(BIN)/python -m tests.notebook_runner $(NOTEBOOKS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: $(BUILT_FROM) | $(BIN)/python
	$(INSTALL) -e ".[dev]"
	touch $@ $(VENV)/.package

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) -e ".[dev,bench]"
	touch $@
