PYTHON ?= python3
BIN := .venv/bin
WORK ?= build/transcripts

.PHONY: run demo test lint integration generate lock bench model

run: .venv/.run
	$(BIN)/cvp-exporter run $(ARGS)

demo: .venv/.run
	$(BIN)/cvp-exporter demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs the servers and the data that .ci/run provides.
integration: .venv/.dev
	$(BIN)/pytest -m integration $(ARGS)

generate: .venv/.dev
	$(BIN)/python -m dashboards.generate
	$(BIN)/python deploy/demo/scale_rules.py

# Needs uv.
lock:
	uv pip compile --quiet --upgrade --universal --python-version=3.11 --all-extras --no-header --no-annotate \
		--output-file=constraints.txt pyproject.toml

bench: .venv/.dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m compileall -q cvp_exporter
	$(BIN)/python -m benchmarks.speed $(ARGS)

model: .venv/.run
	$(BIN)/python -m models.transcripts $(WORK)
	$(BIN)/cvp-exporter train $$(LC_ALL=C ls -d $(WORK)/train/* $(WORK)/test/*) --seed 0 --out models/default

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.run
