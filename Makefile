PYTHON ?= python3
GPU_PYTHON ?= 3.12
TEST_DEVICE ?= cuda
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e
# pip compiles nothing, so Python must keep the bytecode of the few modules that it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-gpu gpu-packages lint benchmark

run: .venv/.installed
	$(BIN)/python -m enndqn fit --env.id deep_sea/20 --env.stop_when_solved true

test: .venv/.kernel
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-all: .venv/.kernel
	$(BIN)/python -m pytest -n 2 --dist worksteal -m ''

# It downloads nothing, and so takes the machine's own Python and its own build of torch.
test-gpu:
	PYTHONPATH=.gpu-packages $(PYTHON) -c "import torch; torch.zeros(1, device='$(TEST_DEVICE)')"
	PYTHONPATH=.gpu-packages TEST_DEVICE=$(TEST_DEVICE) $(PYTHON) -m pytest -v tests/test_gpu.py

# What a usual image for deep learning lacks, to copy to a GPU machine that has no network.
gpu-packages:
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade -c constraints.txt \
		--target .gpu-packages gymnasium farama-notifications shimmy bsuite dm-env immutabledict \
		termcolor plotnine mizani jsonargparse docstring-parser typeshed-client importlib-resources
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade -c constraints.txt \
		--target .gpu-packages --python-version $(GPU_PYTHON) --only-binary :all: dm-tree

# mypy and import-linter cannot follow the package's mapping, so they get a copy laid out like the wheel.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	copy=$$(mktemp -d) && trap 'rm -r "$$copy"' EXIT && cp -R enndqn pyproject.toml "$$copy" && \
	cp -R envs callbacks configs "$$copy/enndqn" && cd "$$copy" && \
	"$(CURDIR)/$(BIN)/lint-imports" --no-cache && \
	"$(CURDIR)/$(BIN)/mypy" --cache-dir "$(CURDIR)/.mypy_cache" enndqn

benchmark: .venv/.installed-benchmark
	for name in speed race breakdown scaling growth corners startup bandit_speed; do $(BIN)/python -m benchmarks.$$name || exit; done
	$(BIN)/python -m benchmarks.speed recommended:CartPole-v1 --hidden '[256,256,256]' --rounds 3
	$(BIN)/python -m benchmarks.bandit_logs long_log
	$(BIN)/python -m benchmarks.pages

# One update compiles the kernel, which each of pytest's workers would otherwise do at once.
.venv/.kernel: $(wildcard enndqn/learning/backends/kernel/*.py) .venv/.installed-dev
	run=$$(mktemp -d) && trap 'rm -r "$$run"' EXIT && \
	XDG_CACHE_HOME=.pytest_cache/d/enndqn $(BIN)/python -m enndqn fit \
		--trainer.accelerator cpu --trainer.max_steps 1 --trainer.default_root_dir "$$run"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
