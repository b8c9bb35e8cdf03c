PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test

demo: $(VENV)/ready
	$(BIN)/rul-jax sweep --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	. $(BIN)/activate && pytest --nbmake --numprocesses 2 --dist loadfile --no-loadscope-reorder

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
