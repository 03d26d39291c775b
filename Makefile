PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint prebuilt ranges

demo: .venv/installed
	$(BIN)/diffssr demo --output demo

test: .venv/installed .venv-device/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

prebuilt: .venv/installed
	$(BIN)/python -m scripts.make_prebuilt

# TRAINING_SETS are folders of training scenes, never of test scenes.
ranges: prebuilt
	$(BIN)/python -m scripts.calibrate_shipped $(TRAINING_SETS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[host,rtx,dev]'
	touch $@

# The system's OpenCV stands in for JetPack's in the GStreamer tests. Without it they skip, and say how to get it.
.venv-device/installed: pyproject.toml | .venv/installed
	if /usr/bin/python3 -c 'import cv2, ensurepip' 2>/dev/null; then scripts/jetson/setup.sh && touch $@; fi
