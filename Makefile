PYTHON ?= python3
VENV ?= .venv
TORCH := torch==2.13.0
CPU_INDEX := https://download.pytorch.org/whl/cpu
PIP := $(VENV)/bin/python -m pip install --quiet

.PHONY: run test lint

run: $(VENV)/.installed
	$(VENV)/bin/ablate demo

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 6 --dist loadgroup --no-loadscope-reorder

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports
	$(VENV)/bin/mypy

# Without a GPU, torch's CPU build saves several GB. Where its index is out of reach, pip's own sources serve.
$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	nvidia-smi -L >/dev/null 2>&1 \
	  || $(PIP) --no-deps --retries 0 --timeout 15 --index-url $(CPU_INDEX) $(TORCH) 2>/dev/null \
	  || echo "torch's CPU index is out of reach; using pip's own sources."
	$(PIP) $(TORCH)
	touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.torch
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml $(VENV)/.torch
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/.installed
