PYTHON ?= python3
BIN := .venv/bin
COCO ?= ../shared/data/coco
# Python compiles the few files that it imports, which is quicker than pip compiling all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test lint head-weights

demo: .venv/installed
	$(BIN)/conceptlens demo

docs: .venv/installed
	$(BIN)/mkdocs build

# Files stay in their order, so that a package's fitted models are made once in each worker.
test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Remakes the weights that ship.
head-weights: .venv/installed
	for name in siglip-base-patch16-224 siglip2-base-patch16-224; do \
		$(BIN)/conceptlens calibrate $(COCO) --split train --dtype float32 --backbone google/$$name --out build/$$name && \
		cp build/$$name/head_weights.json conceptlens/models/head_weights/$$name.json && \
		cp build/$$name/model.safetensors conceptlens/models/head_weights/$$name.safetensors || exit 1; \
	done

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
