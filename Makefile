PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(wildcard shm/native/*)

.PHONY: help demo test bench lint clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# $(VENV)/.demo, .test and .lint each mark that the extra of that name is installed and the C core is current.
$(VENV)/.%: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

demo: $(VENV)/.demo ## Run a small shop under gunicorn and show its live call tree
	$(BIN)/forkmeter demo $(ARGS)

test: $(VENV)/.test ## Run the tests
	$(BIN)/python -m pytest -n auto $(ARGS)

bench: $(VENV)/.test ## Measure forkmeter beside its peers
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.lint ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

clean: ## Remove everything that was built or installed
	rm -rf $(VENV) .tools build dist *.egg-info shm/forkmeter/*.so
