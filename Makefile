PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test validate clean

demo: $(READY)
	$(BIN)/rareevent demo

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

validate: $(READY)
	$(BIN)/python -m validation.notes

clean:
	rm -rf .venv build

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[lm,plot,dev]"
	touch $@
