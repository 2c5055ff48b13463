PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTOS := $(wildcard protos/legation_protos/v1/*.proto)
STUBS ?= protos
JOBS ?= 3
OTHER_PYTHON ?= python3.13
FLOORS := $(shell sed -nE 's/^ +"(grpcio[a-z-]*|protobuf)>=(.*)",/\1==\2/p' pyproject.toml)
PROOFS ?= faults.py distance.py soak.py scale.py

.PHONY: demo test test-bounds lint protos check-protos bench proofs short-proofs

demo: $(VENV)/.has-base
	$(BIN)/legation demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n $(JOBS)

# The newest Python with the oldest gRPC and protobuf, and without PyTorch. One test joins both environments.
test-bounds: $(VENV)/.has-base .venv-bounds/.ready
	LEGATION_TEST_PEER=$(abspath $(BIN))/python .venv-bounds/bin/pytest -n $(JOBS)

.venv-bounds/.ready: pyproject.toml
	$(OTHER_PYTHON) -m venv .venv-bounds
	.venv-bounds/bin/pip install -q -e ".[test-core]" $(FLOORS)
	touch $@

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The first two need network namespaces, and so root on Linux.
proofs: $(VENV)/.has-test
	cd benchmarks/proofs && for proof in $(PROOFS); do $(abspath $(BIN))/python $$proof || exit 1; done

short-proofs:
	$(MAKE) proofs PROOFS="'faults.py 6' 'distance.py 4' 'scale.py 40' 'soak.py 30'"

# The peers pin libraries of their own, so they get an environment of their own.
bench:
	$(MAKE) VENV=.venv-bench .venv-bench/.has-bench
	.venv-bench/bin/python benchmarks/run.py $(ONLY)

# Stubs from this version load on every protobuf that pyproject.toml allows.
.venv-protos/.ready:
	$(PYTHON) -m venv .venv-protos
	.venv-protos/bin/pip install -q grpcio-tools==1.70.0
	touch $@

protos: .venv-protos/.ready
	.venv-protos/bin/python -m grpc_tools.protoc -I protos --python_out=$(STUBS) --pyi_out=$(STUBS) $(PROTOS)

check-protos:
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s protos STUBS=$$fresh && \
	diff -r -x '*.proto' -x __init__.py -x __pycache__ -x py.typed $$fresh protos

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".$(if $(filter base,$*),,[$*])"
	touch $@
