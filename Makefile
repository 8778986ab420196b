PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROFILE ?= quick
NAMES ?= papers
FLAGS ?=
TESTS ?=
DEVICE ?= cpu
BENCH ?= bench

.PHONY: reproduce test test-slow test-lowest lint figures docs bench wheel-test install

reproduce: install
	$(BIN)/ac-gq reproduce $(NAMES) --profile $(PROFILE) $(FLAGS)

test: install
	$(BIN)/pytest -q -n 2 -m "not slow" $(TESTS)

test-slow: install
	$(BIN)/pytest -q -n 2 -m slow $(TESTS)

# In an environment of its own, with every dependency at the lower bound that pyproject.toml states.
test-lowest:
	$(PYTHON) -m venv $(VENV)/lowest
	grep -oE '"[a-z-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' | sort -u > $(VENV)/lowest/pins.txt
	$(VENV)/lowest/bin/python -m pip install --quiet --disable-pip-version-check -c $(VENV)/lowest/pins.txt -e ".[test]"
	$(VENV)/lowest/bin/pytest -q -n 2 $(TESTS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

figures: install
	$(BIN)/ac-gq reproduce --profile full $(FLAGS)
	rm -rf figures && mkdir figures
	cp results/full/*.png results/full/*.pdf results/full/summary.json figures/
	cp results/full/report.md figures/README.md

docs: $(VENV)/.docs
	$(BIN)/python docs/generate.py
	$(BIN)/sphinx-build -q -W -c docs . site

# ISA=avx2 keeps XLA, Numba and OpenBLAS to the vectors that most laptops have.
avx2 := XLA_FLAGS=--xla_cpu_max_isa=AVX2 NUMBA_CPU_FEATURES=-avx512f OPENBLAS_CORETYPE=Haswell
bench: $(VENV)/.bench
	$($(ISA)) $(BIN)/python benchmarks/$(if $(filter accelerator,$(DEVICE)),accelerator,$(BENCH)).py $(CASES)

wheel-test: install
	PYTHON=$(BIN)/python sh .ci/wheel

install: $(VENV)/.test

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[$*]"
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
