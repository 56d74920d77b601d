PYTHON ?= python3
PYTHON38 ?= 3.8
VENV ?= .venv
BIN := $(VENV)/bin
PARTS := compiler runtime verify models export cli calib_data

# Modules are compiled when first imported, which is quicker than compiling all of them at install.
unexport PYTHONDONTWRITEBYTECODE
WORKERS := -n auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test test-jetson lint benchmark

# Without torch, so it installs in moments; and apart from the tests, which need the larger OpenCV.
demo:
	$(PYTHON) -m venv build/demo-env
	build/demo-env/bin/pip install -q -e ".[export]"
	build/demo-env/bin/edgewright demo -o build/demo

test: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest $(WORKERS)

# What a Jetson runs: the wheel's base install on Python 3.8 with NumPy 1. Run `make test` first.
test-jetson: $(VENV)/.installed
	rm -rf build/wheel build/lib
	$(BIN)/pip wheel -q --no-deps -w build/wheel .
	for version in 3.8 3.10 3.12; do \
		echo "edgewright @ $$(ls $(CURDIR)/build/wheel/*.whl)" | $(BIN)/uv pip compile -q - --only-binary :all: \
			--python-version $$version --python-platform aarch64-manylinux_2_31 > build/aarch64-$$version.txt || exit 1; \
	done
	! grep -Ei '^(opencv|tensorrt)' build/aarch64-*.txt
	$(BIN)/uv venv -q --clear --python $(PYTHON38) build/py38
	$(BIN)/uv pip install -q --python build/py38 "$$(ls build/wheel/*.whl)[openvino,onnxruntime]" pycocotools pytest pytest-xdist
	build/py38/bin/pytest $(WORKERS) tests/runtime tests/verify

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/edgewright
	for part in $(PARTS); do ln -sfn ../../../$$part build/typing/edgewright/$$part; done
	cd build/typing && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml -p edgewright

benchmark: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[benchmarks]"
	$(BIN)/python benchmarks/speed.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile -e ".[dev]"
# References for the tests. Each would otherwise put a second OpenCV, or an old torch, in the environment.
	$(BIN)/pip install -q --no-compile --no-deps ultralytics facenet-pytorch
	$(BIN)/pip install -q --no-deps --upgrade --target build/opencv4 "opencv-python-headless<5"
	touch $@
