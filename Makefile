# make demo    convert a Keras model, verify it and run it
# make test    run the tests; TESTS=tests/ir chooses some
# make lint    check style and types
# Each installs what it needs into $(VENV) first. PYTHON=... chooses the interpreter.

VENV ?= .venv
WORKERS ?= 2
TESTS ?=
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint install

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py build/demo

test: $(INSTALLED)
	$(BIN)/python -m pytest -n $(WORKERS) $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

install: $(INSTALLED)

# Most of TensorFlow is never imported, so its bytecode is cached on first use instead of on install.
unexport PYTHONDONTWRITEBYTECODE
$(INSTALLED): pyproject.toml
	$(or $(PYTHON),$(error graphpass needs Python 3.11 or later; name one with PYTHON=...)) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile --editable '.[test]'
	touch $@
