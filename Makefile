PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/tidyload demo

test: lint
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(UV)
	$(UV) sync --quiet --frozen --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv==0.14.0
