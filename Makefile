# `make demo` and `make test` set up everything that they need. Pass options as ARGS="--seconds 30".
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
VENV_PYTHON_VERSION := $(shell $(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
UV := $(shell command -v uv || echo .tools/bin/uv)
# With false, installation is faster, and Python compiles only the modules that it imports.
UV_COMPILE_BYTECODE ?= true
INSTALL := UV_COMPILE_BYTECODE=$(UV_COMPILE_BYTECODE) $(UV) pip install --python $(BIN)/python --constraints constraints.txt
# tests/fixtures/scheduling.py orders the files. The processes use every core, so more threads would only spin.
# Without cached bytecode, every worker that a test starts would compile the source again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo install kernels test test-quick lint kafka benchmark install-check pins

demo: .venv/.product
	$(BIN)/tripcast demo $(ARGS)

install: kernels

# Fills numba's cache. With an empty one, the first command would compile for about a minute, and several
# test processes and workers would compile the same kernels at once.
kernels: .venv/.product
	$(BIN)/python -m tripcast.demo.precompile

# Many tests wait on a broker or a worker, so it takes four processes to use two cores. ARGS="-n 0" runs one.
test: .venv/.tests kernels
	$(PYTEST) --numprocesses 4 $(ARGS)

# Training the shared model on all 1,500 users would take as long as the tests.
test-quick: .venv/.tests
	$(PYTEST) --numprocesses 2 --user-count=600 -m "not (kafka or embedded_broker or browser or slow)" $(ARGS)

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Apache Kafka on 127.0.0.1:9092, to try things on. Needs Java 25 and, the first time, Maven 3.10.
kafka: .venv/.product
	$(BIN)/python -m streams.local_broker.local_kafka $(ARGS)

benchmark: .venv/.tests
	UV=$(UV) $(BIN)/python benchmarks/stream.py $(ARGS)

install-check: | $(UV)
	UV=$(UV) bash .ci/install-check

# Rewrites constraints.txt after a change of dependencies; ARGS=--upgrade moves to the newest versions.
pins: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --group test --universal --python-version $(PYTHON_VERSION) \
		--no-annotate --custom-compile-command "make pins" --quiet --output-file constraints.txt $(ARGS)

.venv/.product: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/.tests: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --editable ".[compare,ray]" --group test
	touch $@ .venv/.product

# An environment with another Python version, or with a missing interpreter, is rebuilt.
ifneq ($(VENV_PYTHON_VERSION),$(PYTHON_VERSION))
.PHONY: .venv/pyvenv.cfg
endif

# uv downloads this Python version if it is not installed.
.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --clear --python $(PYTHON_VERSION) .venv

# Some systems' Python has pip but no venv, and others the reverse. Any version can install uv, so python3 runs outside
# the checkout: inside it, a pyenv shim fails unless pyenv has the version in .python-version.
.tools/bin/uv:
	(cd / && python3 -m venv "$(CURDIR)/.tools") && .tools/bin/pip install --quiet uv \
		|| (cd / && python3 -m pip install --upgrade --target "$(CURDIR)/.tools" uv)
