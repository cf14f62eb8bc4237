PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The tests use tiny models, which gain more from a second process than from a second thread or a GPU.
PYTEST := OMP_NUM_THREADS=1 CUDA_VISIBLE_DEVICES= $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
LOWEST_TESTS ?= tests/test_adopt.py tests/test_stored_formats.py tests/test_textfiles.py tests/test_training.py tests/hub \
	tests/mixing tests/models tests/robots/readers tests/imitation/test_rollouts.py tests/tours/test_fetch.py \
	tests/tours/labels/test_filters.py tests/tours/motion/test_tracking.py tests/tours/video/test_frames.py tests/vln/features/test_extraction.py \
	tests/vln/features/test_store.py tests/vln/evaluation/test_scoring.py

# LeRobot needs Python 3.12 and an older PyAV, so the tests run it in an environment of its own.
PYTHON312 ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.12*/bin/python) python3.12)
LEROBOT := $(VENV)/lerobot
LEROBOT_V21 := $(VENV)/lerobot-v2.1

.PHONY: install demo test test-lowest test-all test-gpu test-emulated-gpu lint cards reference

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

$(LEROBOT)/.installed:
	$(PYTHON312) -m venv $(LEROBOT)
	$(LEROBOT)/bin/python -m pip install --quiet "lerobot[dataset,training]==0.7.1"
	touch $@

# A LeRobot that reads v2.1. It has only the older libraries that it needs, and takes torch and the rest from the other.
$(LEROBOT_V21)/.installed: $(LEROBOT)/.installed
	$(PYTHON312) -m venv $(LEROBOT_V21)
	echo $(abspath $(LEROBOT))/lib/python3.12/site-packages > $(LEROBOT_V21)/lib/python3.12/site-packages/lerobot.pth
	$(LEROBOT_V21)/bin/python -m pip install --quiet --no-deps lerobot==0.3.3 datasets==3.6.0 "huggingface_hub<1" \
		"fsspec<=2025.3.0" "dill<0.3.9" "multiprocess<0.70.17" jsonlines requests
	touch $@

demo: $(INSTALLED)
	$(BIN)/lilymix demo --output_dir demo-output

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

# The tests that lean most on the libraries, with every dependency at its lower bound.
test-lowest: $(INSTALLED)
	$(BIN)/python tests/support/lowest.py $(VENV)/lowest
	PYTHONPATH="$(CURDIR)/src" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(subst $(BIN),$(VENV)/lowest/bin,$(PYTEST)) -p xdist -m "not slow" $(LOWEST_TESTS)

# Everything: the tests above, then the install, example and fault tests.
test-all: test test-lowest $(LEROBOT_V21)/.installed
	$(PYTEST) -m "slow and not guides"

# Each command that uses a model, on the accelerator against the CPU.
test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest tests/gpu

# The same commands without a GPU, on one that is emulated. It finds a tensor on the wrong device, and a step that waits for the host.
test-emulated-gpu: $(INSTALLED)
	LILYMIX_TEST_DEVICE=emulated $(subst loadfile,load,$(PYTEST)) tests/gpu/test_commands.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

cards: $(INSTALLED)
	$(BIN)/python model_cards/render.py

reference: $(INSTALLED)
	$(BIN)/python docs/reference/render.py
