PYTHON ?= python$(shell cat .python-version)
# Not every peer of the benchmarks runs on a newer one.
PEER_PYTHON ?= python3.11
BIN := .venv/bin
DATA ?= ../shared/data
PEERS := $(patsubst benchmarks/peers/%.txt,.peers/%,$(wildcard benchmarks/peers/*.txt))
PORT ?= 3000
# The output has only NAME==VERSION lines: no index address and no path.
LOCK := $(BIN)/uv pip compile --quiet --no-header --no-annotate --constraints constraints.txt \
  --python-version $(shell cat .python-version) --python-platform x86_64-manylinux_2_36

export BENTOML_DO_NOT_TRACK := true

.PHONY: help install run demo test test-fast lint format schemas lock bento bento-gpu bench
.DEFAULT_GOAL := help

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Install barocard into .venv

run: .venv/installed ## Install, and serve at http://127.0.0.1:3000/ui (options go in ARGS)
	$(BIN)/barocard serve $(ARGS)

demo: .venv/installed-tip ## Train PLR on a synthetic cohort in .demo, serve it, and send one request
	PATH="$(CURDIR)/$(BIN):$$PATH" sh docs/demo.sh .demo $(PORT)

# Two processes with one thread each: more threads would only compete for the same cores.
test: .venv/installed-dev ## Install, and run the tests (options go in ARGS)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-fast: ## Only the quick tests, which need no outside program or data
	$(MAKE) test ARGS="-m 'not slow' $(ARGS)"

lint: .venv/installed-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev ## Format the code
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

schemas: .venv/installed ## Rewrite the JSON Schemas in docs
	for name in Card Schema; do \
	  $(BIN)/python -c "import barocard, json; print(json.dumps(barocard.$$name.model_json_schema(), indent=2))" \
	    > docs/$$(echo $$name | tr A-Z a-z).schema.json; \
	done

lock: .venv/installed-dev ## Pin the images' dependencies in requirements (ARGS=--upgrade updates them)
	$(LOCK) $(ARGS) requirements/serving.in --output-file requirements/serving.txt
	sed 's/^onnxruntime==/onnxruntime-gpu[cuda,cudnn]==/' requirements/serving.txt \
	  | $(LOCK) $(ARGS) - --output-file requirements/serving-gpu.txt
	echo hatchling | $(LOCK) $(ARGS) - pyproject.toml --extra tip --output-file requirements/training.txt

bento: .venv/installed-dev ## Pack the service as a Bento
	PATH="$(CURDIR)/$(BIN):$$PATH" bentoml build

bento-gpu: .venv/installed-dev ## The same, with onnxruntime-gpu and its CUDA libraries
	PATH="$(CURDIR)/$(BIN):$$PATH" bentoml build --arg lock=serving-gpu.txt --name barocard-gpu

bench: .venv/installed-bench $(PEERS:=/installed) ## Run all benchmarks on the directory DATA, for hours
	for name in solver exact_solver accuracy slopes defaults riskscore prognosis ics locator images real_images image_methods networks studies serving soak prediction_log validation exports interfaces; do \
	  $(BIN)/python benchmarks/$$name.py $(DATA) || exit; \
	done

.venv/installed: pyproject.toml constraints.txt
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is missing: install it, or give its path with make PYTHON=..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

.peers/%/installed: benchmarks/peers/%.txt
	$(PEER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
