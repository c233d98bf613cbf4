# make            run every notebook and regenerate figures/ (PROFILE=smoke|quick|faces|pretrained|paper)
# make lab        open the notebooks in JupyterLab
# make test       run the tests
# make claims     run every notebook (or NOTEBOOKS=) into runs/claims/, and fail if a conclusion is false
# make browser    test JupyterLab, the report and the site in Chromium
# make lowest     run the tests on the lowest versions that pyproject.toml declares
# make lint       check style, types and the package's layers
# make bench      measure speed and memory
# make site       build the notebooks and docs into site/
# make slides     build the 90-minute class into slides/
# make env        build .venv/, which every other target also does when it is missing

# The first of these that is installed builds .venv/. `make CONDA=` chooses venv and pip.
# The redirection makes GNU Make 4.2 and older use a shell, without which `command` does not exist.
installed = $(if $(shell command -v $(1) 2>/dev/null),$(1))
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(call installed,$(tool))))
PYTHON := python3
BIN := .venv/bin
ifeq ($(OS),Windows_NT)
CONDA :=
PYTHON := python
BIN := .venv/Scripts
EXE := .exe
endif
# Exists only while .venv/ is being built, so that an interrupted build starts again.
UNFINISHED := .venv-unfinished

.PHONY: all lab test claims browser lowest lint bench site slides env

all: env
	$(BIN)/fairens run $(if $(PROFILE),--profile $(PROFILE))
ifneq ($(filter faces pretrained paper,$(PROFILE)),)
	mkdir -p figures
	for study in runs/$(PROFILE)/figures/$(PROFILE)*/; do cp -R "$${study%/}" figures/ || exit; done
	cp runs/$(PROFILE)/figures/versions.txt figures/$(PROFILE)/
endif

# JupyterLab opens in notebooks/, and can reach runs/, figures/ and docs/.
lab: env
	$(BIN)/fairens sync
	PATH="$(CURDIR)/$(BIN):$$PATH" JUPYTER_PREFER_ENV_PATH=1 $(BIN)/jupyter lab \
		--FileContentsManager.preferred_dir=notebooks

test: env
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

claims: env
	$(BIN)/fairens run $(NOTEBOOKS) --strict --out runs/claims

browser: env
	OMP_NUM_THREADS=1 $(BIN)/pytest -m browser

# Needs Python 3.11, for which every one of these versions has a wheel.
lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -oE '[a-z-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-lowest/floors.txt
	.venv-lowest/bin/pip install --no-compile --constraint .venv-lowest/floors.txt --editable '.[cluster,pretrained,site,marking,dev]'
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: env
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# error-parity pins an old NumPy and cvxpy, but runs on ours.
bench: env
	$(BIN)/python -m pip install --quiet --no-deps oxonfair==0.3 error-parity==0.3.12 ecos ucimlrepo
	for script in tests/benchmarks/bench_*.py; do echo "== $$script"; $(BIN)/python $$script || exit; done

site: slides
	$(BIN)/python docs/build_site.py
	cp -R slides site/

slides: env
	$(BIN)/python docs/build_slides.py

# In the dev container .venv/ is a volume, which rm can empty but not remove.
# nbgrader's Validate button knows nothing of our checks, and would pass any notebook.
env:
ifneq ($(wildcard $(BIN)/fairens$(EXE) $(UNFINISHED)),$(BIN)/fairens$(EXE))
	mkdir -p $(UNFINISHED)
	-rm -rf .venv
ifneq ($(CONDA),)
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true $(CONDA) env create --prefix ./.venv --file environment.yml
	$(BIN)/python -m pip install --no-deps --no-build-isolation --editable .
else
	$(PYTHON) -c 'import sys; sys.exit("fairens needs Python 3.11 or newer: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[cluster,pretrained,site,marking,dev]'
endif
	$(BIN)/jupyter labextension disable @jupyter/nbgrader
	rmdir $(UNFINISHED)
endif
	@:
