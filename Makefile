PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
BIOME := node_modules/.bin/biome

# Packages are installed uncompiled, which is faster only if Python may keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo test test-slow up lint format bench bench-speed

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' Makefile

install: $(READY) ## Set up .venv with the package and its development tools

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --progress-bar off --constraint constraints.txt --editable '.[dev]' > .venv/install.log 2>&1 \
		|| { tail -n 30 .venv/install.log; exit 1; }
	touch $@

demo: $(READY) ## Generate a city, train, forecast and serve
	$(BIN)/traffic-tfm demo

test: $(READY) ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

# The stamp is named after the tools, so that a folder made from another list is made again.
TOOLS := docker-compose geckodriver seaweedfs
TOOLS_READY := .tools/.installed-$(shell echo $(TOOLS) | tr ' ' +)

$(TOOLS_READY):
	rm -rf .tools
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge $(TOOLS)
	touch $@

test-slow: $(READY) $(TOOLS_READY) ## Run the tests that start servers, kill processes or drive browsers; CONTRIBUTING.md lists their needs
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m slow

node_modules/.installed: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
	touch $@

lint: $(READY) node_modules/.installed ## Check style, types and layers, and the page's JavaScript; needs npm
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) check --error-on-warnings

format: $(READY) node_modules/.installed ## Format the code
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .
	$(BIOME) check --write --linter-enabled=false

# The peers get an environment of their own: with them installed, Lightning takes seconds longer to import.
.bench/venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .bench/venv
	.bench/venv/bin/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@

DATA ?= ../shared/data

bench: $(READY) .bench/venv/.installed ## Train and score beside the peers on the sets in DATA=folder; hours, the first time
	$(BIN)/python -m benchmarks.compare $(DATA) --only traffic-tfm > /dev/null
	.bench/venv/bin/python -m benchmarks.compare $(DATA)
	$(BIN)/python -m benchmarks.studies $(DATA)
	$(BIN)/python -m benchmarks.wild $(DATA)/berlin $(DATA)/bay26
	$(BIN)/python -m benchmarks.ranges $(dir $(wildcard $(DATA)/*/dataset.json))
	$(BIN)/python -m benchmarks.ranges $(DATA)/berlin --new-year
	$(BIN)/python -m benchmarks.matches $(DATA)/berlin
	$(BIN)/python -m benchmarks.advice $(DATA)

bench-speed: $(READY) ## Time every interface, the live cycle and the map on generated data; an hour; needs GNU time and wrk
	$(BIN)/python -m benchmarks.ingest
	$(BIN)/python -m benchmarks.exclusions
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.live
	$(BIN)/python -m benchmarks.page

.env:
	@umask 077; $(PYTHON) -c "import os, secrets; print(f'POSTGRES_PASSWORD={secrets.token_hex(24)}', \
		f'TRAFFIC_TFM_API_KEY={secrets.token_hex(24)}', f'PROJECT_USER={os.getuid() or 1000}:{os.getgid() or 1000}', sep='\n')" > $@

up: .env ## Create the secrets in .env, once, and start the compose stack on the project in ./project
	docker compose up --build --detach
