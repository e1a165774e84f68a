PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench lock

demo: .venv/.installed
	@scripts/demo

test: .venv/.installed .venv/.developing
	@scripts/system-packages node:nodejs git:git
	$(BIN)/pytest -n auto

lint: .venv/.installed .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/.installed
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/cold_start.py
	$(BIN)/python benchmarks/masking.py
	$(BIN)/python benchmarks/secrets_in_scope.py

lock: .venv/.installed .venv/.developing
	$(BIN)/uv pip compile -q pyproject.toml --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements-dev.txt

$(BIN)/pip:
	@PYTHON="$(PYTHON)" scripts/make-venv

.venv/.installed: pyproject.toml requirements-dev.txt | $(BIN)/pip
	@echo "Installing Attune into .venv"
	@$(BIN)/pip install -q --disable-pip-version-check -c requirements-dev.txt -e .
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/.developing: requirements-dev.txt | .venv/.installed
	@echo "Installing the development tools into .venv"
	@$(BIN)/pip install -q --disable-pip-version-check -r requirements-dev.txt
	@touch $@
