PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEV_INSTALLED := .venv/.dev-installed

.PHONY: quickstart install test test-end-to-end test-cluster test-slurm gpu gpu-rehearsal gpu-wheels lint docs refill-docs

quickstart: $(INSTALLED)
	$(BIN)/python sweeps/run.py sweeps/quickstart.yaml

install: $(INSTALLED)

test: $(DEV_INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --ignore tests/end_to_end

# Real launches, kills and servers. Some need root or strace, and are skipped without.
test-end-to-end: $(DEV_INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile tests/end_to_end

# Needs root, sshd, rsync and iproute2.
test-cluster: $(DEV_INSTALLED)
	$(BIN)/python -m pytest -m cluster tests/end_to_end/test_cluster.py

# Needs root, iproute2, munge, slurmctld, slurmd and slurm-client. It starts a SLURM of its own.
test-slurm: $(DEV_INSTALLED)
	$(BIN)/python -m pytest -m slurm tests/end_to_end/test_slurm.py

# These install nothing, so that they also work on a machine with no network. See docs/performance.md.
GPU_PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
GPU_OPTIONS := $(if $(DOMAINBED),--domainbed "$(DOMAINBED)") $(if $(OUT),--out "$(OUT)")
WHEELS := pydantic platformdirs
WHEELS_PYTHON := 3.12

gpu:
	$(GPU_PYTHON) benchmarks/gpu.py $(GPU_OPTIONS)

gpu-rehearsal:
	$(GPU_PYTHON) benchmarks/gpu.py $(GPU_OPTIONS) --cpu

gpu-wheels:
	rm -rf .wheels
	$(GPU_PYTHON) -m pip download --quiet --dest .wheels --constraint constraints.txt --only-binary :all: \
		--python-version $(WHEELS_PYTHON) --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64 $(WHEELS)

docs: $(DEV_INSTALLED)
	$(BIN)/mkdocs build --strict

# The reference comes from the code, and the studies' tables from the records in docs/results.
refill-docs: $(DEV_INSTALLED)
	$(BIN)/shiftsweep schema > docs/sweep.schema.json
	PYTHONPATH=tests $(BIN)/python -P -m published.manual

# mypy follows the relative imports between the four folders only under the package's real name.
lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typing/shiftsweep
	for folder in analysis datasets sweeps trainables; do ln -sfn "$(CURDIR)/$$folder" .venv/typing/shiftsweep/$$folder; done
	cd .venv/typing && ../bin/mypy --config-file ../../pyproject.toml -p shiftsweep

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "shiftsweep needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(DEV_INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $(INSTALLED) $@
