PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e
# pip would byte-compile on one core. A few packages ship files that do not compile, harmlessly.
BYTE_COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib || true

.PHONY: run test test-all lint benchmark

run: .venv/.installed
	$(BIN)/python -m enndqn fit --config bsuite/epinet --env.id deep_sea/5 --env.max_episodes 400

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-all: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m ''

# mypy and import-linter cannot follow the package's mapping, so they get a copy laid out like the wheel.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	copy=$$(mktemp -d) && trap 'rm -r "$$copy"' EXIT && cp -R enndqn pyproject.toml "$$copy" && \
	cp -R envs callbacks configs "$$copy/enndqn" && cd "$$copy" && \
	"$(CURDIR)/$(BIN)/lint-imports" --no-cache && \
	"$(CURDIR)/$(BIN)/mypy" --cache-dir "$(CURDIR)/.mypy_cache" enndqn

benchmark: .venv/.installed-benchmark
	for name in speed breakdown scaling startup; do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	$(BYTE_COMPILE)
	touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	$(BYTE_COMPILE)
	touch $@
