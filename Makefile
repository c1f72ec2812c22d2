PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet -c constraints.txt

.PHONY: demo test lint bench
.SECONDARY:

demo: $(VENV)/.demo
	$(BIN)/sorespot demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	@test -d "$(SHARED)" || { echo "Give the folder of subjects and data: make bench SHARED=folder"; exit 2; }
	$(INSTALL) --no-deps torchattacks
	rm -rf benchmarks/work
	for part in selection generation diagnosis repair speed; do $(BIN)/python benchmarks/$$part.py "$(SHARED)" || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[$*]"
	touch $@
