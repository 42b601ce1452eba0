PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
ARM_PYTHON ?= .venv-arm64/bin/python3.10
BIN := .venv/bin
IN_PARALLEL := -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-oldest test-ros2 test-arm test-gpu lint docs bench starter

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[train,dev]"
	touch $@

.venv-oldest/installed: pyproject.toml constraints/oldest.txt
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet -c constraints/oldest.txt -e ".[kinect,openvino,realsense,ros,test]"
	touch $@

.venv-ros2/installed: pyproject.toml constraints.txt tests/ros2/requirements.txt
	$(PYTHON) -m venv .venv-ros2
	.venv-ros2/bin/pip install --quiet -c constraints.txt -r tests/ros2/requirements.txt -e .
	touch $@

.venv-peer/installed: benchmarks/peer-requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet -c constraints.txt -r $<
	touch $@

demo: .venv/installed
	$(BIN)/rgbd-export starter -o out/starter.onnx
	$(BIN)/rgbd-run out/starter.onnx --frames 1 --save out/demo.png
	$(BIN)/rgbd-bench out/starter.onnx starter --data simulated --reference starter

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest $(IN_PARALLEL)

# As on a board: no PyTorch, and the oldest Python, NumPy and OpenCV that are supported.
test-oldest: .venv-oldest/installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest $(IN_PARALLEL) -m "not sdk and not install"

# The real rclpy, in a network of its own.
test-ros2: .venv-ros2/installed
	OMP_NUM_THREADS=1 tests/ros2/isolated .venv-ros2/bin/python -m pytest tests/ros2 -rs

# JetPack 6's wheels under QEMU. The host is Python 3.10 too, so that pip compiles bytecode that the board can use.
test-arm: .venv-oldest/installed
	ARM_PYTHON=$(ARM_PYTHON) OMP_NUM_THREADS=1 .venv-oldest/bin/pytest tests/test_board_install.py -m install -k emulated

# Installs nothing, so that a board keeps JetPack's packages. The environment needs pytest and hypothesis.
test-gpu:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m pytest tests/gpu -m gpu -rsP

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/zensical build --strict --clean

# With DATA=folder, the frames are that dataset's, and training is raced on it too.
# FASTESTDET=FastestDet.onnx and YOLO=yolov8n.pt add those published files to the races.
bench: .venv/installed .venv-peer/installed
	$(BIN)/python benchmarks/versus_ultralytics.py .venv-peer/bin/python out/bench $(if $(DATA),--source "$(DATA)") \
		$(if $(FASTESTDET),--fastestdet "$(FASTESTDET)") $(if $(YOLO),--yolo "$(YOLO)")
	$(BIN)/python benchmarks/versus_lightnet.py out/bench/lightnet
	$(if $(DATA),$(BIN)/python benchmarks/training_race.py .venv-peer/bin/python "$(DATA)")

# The recipe of the shipped model. It sees simulated scenes only.
starter: .venv/installed
	$(BIN)/python recipes/starter.py
