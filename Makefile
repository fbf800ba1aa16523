PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
# An exact version, so that pip takes a CPU build where one is on offer.
TORCH ?= torch==2.13.0
FUZZ_SECONDS ?= 60
NODE_MODULES := clients/typescript/node_modules/.ready
PROTO_IMAGE := tests/compatibility/protos.binpb

.PHONY: setup demo test test-compose test-postgres test-slow test-oldest fuzz lint format protos freeze bench clients lint-clients

setup: .venv/.test .venv/.local .venv/.lint

demo: .venv/.local
	rm -rf runs/demo
	$(BIN)/rollmesh eval arithmetic -m local:HuggingFaceTB/SmolLM2-135M-Instruct -n 8 -r 4 \
		--set sampling.max_tokens=24 --set sampling.temperature=0.7 -o runs/demo
	$(BIN)/rollmesh show runs/demo --tokens

test: .venv/.test
	$(BIN)/pytest $(ARGS)

# Part of `make test` too. See docs/reference/compose.md for what they need.
test-compose: .venv/.test
	$(BIN)/pytest tests/compose $(ARGS)

# The coordinator's own tests again, with PostgreSQL in place of SQLite.
test-postgres: .venv/.test
	$(BIN)/pytest --postgres tests/services/test_coordinator.py tests/store/test_retention.py \
		tests/training/test_updates.py tests/training/test_mix.py $(ARGS)

# TRL, for its trainer and its many real chat templates.
test-slow: setup
	$(PIP) '$(TORCH)' trl peft --editable '.[kubernetes,reasoning-gym]'
	ROLLMESH_TEST_AGENTS=1 $(BIN)/pytest -m slow $(ARGS)

# The oldest gRPC and protobuf that we accept, which a trainer may well have pinned.
test-oldest: .venv-oldest/.ready
	.venv-oldest/bin/pytest tests/services/test_coordinator.py tests/services/test_security.py \
		tests/promises/test_graph.py tests/cli/test_options.py

# For so many seconds on each target. ARGS may name some of them.
fuzz: .venv/.test .venv/.fuzz
	$(BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS) $(ARGS)

lint: setup .venv-protoc/.ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	$(BIN)/buf breaking protos --against $(PROTO_IMAGE)
	$(BIN)/buf format --diff --exit-code protos
	.venv-protoc/bin/python scripts/generate_protos.py --check python

format: .venv/.lint
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/buf format --write protos

protos: .venv-protoc/.ready .venv-go/.ready $(NODE_MODULES)
	.venv-protoc/bin/python scripts/generate_protos.py python go typescript

# Promises the protos and the public names as they now are. See docs/compatibility.md.
freeze: setup
	$(BIN)/buf build protos --exclude-source-info --output $(PROTO_IMAGE)
	$(BIN)/python -m tests.compatibility.names

# Without these, tests/clients is skipped. See docs/reference/clients.md for what they need.
clients: .venv-go/.ready $(NODE_MODULES)
	.venv-go/bin/go -C clients/go build ./...
	npm --prefix clients/typescript run --silent build

lint-clients: clients .venv-protoc/.ready
	.venv-protoc/bin/python scripts/generate_protos.py --check go typescript
	.venv-go/bin/gofmt -d clients/go
	.venv-go/bin/go -C clients/go vet ./...

bench: .venv/.test
	$(BIN)/python -m benchmarks.run $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.test: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[test]'
	touch $@

.venv/.fuzz: | $(BIN)/python
	$(PIP) 'atheris>=3'
	touch $@

.venv/.local: pyproject.toml | $(BIN)/python
	$(PIP) '$(TORCH)' --editable '.[local]'
	touch $@

# The type checker reads every extra.
.venv/.lint: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[lint,data,math,modal,prime]'
	touch $@

# An old generator: its code loads beside any protobuf from 4.25 on, whichever a trainer pins.
.venv-protoc/.ready:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	touch $@

.venv-oldest/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --editable '.[test]' protobuf==4.25.3 \
		grpcio==1.62.3 grpcio-health-checking==1.62.3 grpcio-reflection==1.62.3
	touch $@

.venv-go/.ready: scripts/install_go.py
	rm -rf .venv-go
	$(PYTHON) scripts/install_go.py .venv-go
	touch $@

$(NODE_MODULES): clients/typescript/package-lock.json
	npm --prefix clients/typescript ci --no-audit --no-fund
	touch $@
