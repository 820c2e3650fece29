PYTHON ?= python3
BIN := .venv/bin
COCO ?= ../shared/data/coco

.PHONY: demo test lint head-weights

demo: .venv/installed
	$(BIN)/conceptlens demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Remakes the weights that ship for the default backbone.
head-weights: .venv/installed
	$(BIN)/conceptlens calibrate $(COCO) --split train --out build/chili
	cp build/chili/head_weights.json conceptlens/models/head_weights/siglip-base-patch16-224.json

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
