PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find shm/native -name '*.[ch]')
PAGE := exporter/forkmeter_exporter/_page
NODE_TOOLS := .tools/node

# The tests start thousands of interpreters, and each would compile forkmeter again.
unexport PYTHONDONTWRITEBYTECODE

# One more than there are cores, since many tests wait for a server.
TEST_WORKERS ?= $(shell expr $$(nproc) + 1)
PYTEST := -m pytest -n $(TEST_WORKERS) --dist worksteal

SECONDS ?= 60
KILLS ?= 50000
OWN_PYTHON = $(shell $(PYTHON) -c 'import sys; print("python=%d.%d" % sys.version_info[:2])')
PYTHONS ?= python=3.10 python=3.11 python=3.12 python=3.13 python=3.14 python-freethreading=3.14
CORE_TESTS ?= tests/shm tests/collector tests/conformance tests/platforms

# User-mode QEMU makes up /proc/self/stat, has a thread of its own, and ignores MADV_DONTFORK and RLIMIT_AS.
NEED_A_KERNEL := tests/shm/prometheus/test_deployments.py tests/shm/segment/test_processes.py \
    tests/shm/segment/test_carrying.py::test_with_no_memory_to_map_attaching_is_tried_only_twice_a_second \
    tests/shm/segment/test_settings.py::test_a_worker_loads_no_dependency_and_starts_no_thread_or_process
ARM_KERNEL_TESTS ?= $(NEED_A_KERNEL) tests/platforms tests/shm/segment/test_kills.py tests/shm/segment/test_damage.py

LIBRARY_EXTRAS := celery,demo,django,dramatiq,fastapi,flask,fleet,httpx,redis,requests,rq,rx,stacks,starlette
LIBRARY_TESTS ?= tests/adapters tests/conformance tests/platforms tests/exporter/http tests/exporter/scrape

# CPython itself is not built with ASan and never frees everything, so a test of its own looks for leaks.
# ASan needs the C++ library from the start, for the exceptions that greenlet throws.
SANITIZED := $(CURDIR)/.tools/sanitized
UNDER_SANITIZERS = LD_PRELOAD=$(shell $(CC) -print-file-name=libasan.so):libstdc++.so.6 \
    PYTHONPATH=$(SANITIZED) PYTHONMALLOC=malloc \
    ASAN_OPTIONS=detect_leaks=0:handle_sigbus=0:quarantine_size_mb=16 $(BIN)/python

.PHONY: help demo test test-all bench chart dashboard lint peers fleet soak systemd clean mysqlclient
.PHONY: pythons lowest newest wheels musl aarch64 sanitize tsan models fuzz kills

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# $(VENV)/.demo, .test and so on each mark that the extra of that name is installed and the C core is current.
$(VENV)/.%: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

# mysqlclient has no wheels, and builds only with MariaDB's headers. Without it, its tests are skipped.
mysqlclient: $(VENV)/.test
	if pkg-config --exists libmariadb; then $(BIN)/python -m pip install --quiet mysqlclient; fi

demo: $(VENV)/.demo ## Run a small shop under gunicorn and show its live call tree
	$(BIN)/forkmeter demo $(ARGS)

test: $(VENV)/.test ## Run the everyday tests
	$(BIN)/python $(PYTEST) -m 'not fleet and not long' $(ARGS)

test-all: mysqlclient ## Run the long tests too
	$(BIN)/python $(PYTEST) $(ARGS)

bench: $(VENV)/.bench ## Measure forkmeter beside its peers
	$(BIN)/python -m benchmarks $(ARGS)

chart: $(VENV)/.bench ## Draw the chart of docs/performance.md from its table
	$(BIN)/python -m benchmarks.chart

dashboard: $(VENV)/.test ## Make the Grafana dashboard again from dashboard/build.py
	$(BIN)/python dashboard/build.py >exporter/forkmeter_exporter/_files/grafana/forkmeter.json

$(NODE_TOOLS)/.installed: Makefile
	npm install --silent --prefix $(NODE_TOOLS) --no-package-lock typescript@7.1.2 uplot@1.6.32
	@touch $@

lint: $(VENV)/.lint $(NODE_TOOLS)/.installed ## Check style, types and the direction of imports (needs npm)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(NODE_TOOLS)/node_modules/.bin/tsc --project $(PAGE)
	cmp $(NODE_TOOLS)/node_modules/uplot/dist/uPlot.esm.js $(PAGE)/static/uplot/uplot.js

pythons: ## Run the core's tests on the other CPythons from 3.10 to 3.14 and a free-threaded build (needs micromamba)
	for python in $(filter-out $(OWN_PYTHON),$(PYTHONS)); do \
	    prefix=$(CURDIR)/.tools/$$(echo $$python | tr = -); \
	    [ -d $$prefix ] || micromamba create --quiet --yes --prefix $$prefix --channel conda-forge $$python pip || exit; \
	    $$prefix/bin/python -m pip install --quiet --root-user-action=ignore --editable '.[core-test]' && \
	    $$prefix/bin/python -VV && $$prefix/bin/python $(PYTEST) -q $(CORE_TESTS) $(ARGS) || exit; \
	done

# $(call test-libraries,PYTHON,RESOLUTION,OPTIONS) tests in .tools/ and the target's name.
define test-libraries
[ -d .tools/python-$1 ] || micromamba create --quiet --yes --prefix $(CURDIR)/.tools/python-$1 --channel conda-forge python=$1 pip
$(BIN)/uv venv --quiet --clear --python .tools/python-$1/bin/python .tools/$@
$(BIN)/uv pip install --quiet --python .tools/$@ --resolution $2 --editable '.[$(LIBRARY_EXTRAS)]'
$(BIN)/uv pip freeze --quiet --python .tools/$@ --exclude-editable >.tools/$@/versions.txt
$(BIN)/uv pip install --quiet --python .tools/$@ --constraints .tools/$@/versions.txt --requirements tests/platforms/test-requirements.txt
.tools/$@/bin/python $(PYTEST) -q $3 $(LIBRARY_TESTS) $(ARGS)
endef

# Connexion is left out: the lowest Starlette imports `multipart` for it, and Litestar installs another under that name.
lowest: $(VENV)/.test ## Test on CPython 3.10 with the lowest versions that pyproject.toml allows (needs micromamba)
	$(call test-libraries,3.10,lowest-direct,-k 'not connexion')

newest: $(VENV)/.test ## Test on CPython 3.14, for which some libraries have newer releases (needs micromamba)
	$(call test-libraries,3.14,highest)

wheels: $(VENV)/.wheels ## Build, audit and try the Linux wheels, into dist/; ARGS='-k cp314' picks some (needs micromamba, root on Debian)
	$(BIN)/python -m pytest -v tests/platforms/wheels.py $(ARGS)

musl: $(VENV)/.wheels ## Run the core's tests on a CPython built for musl (needs micromamba, root on Debian)
	$(BIN)/python -m tests.platforms.targets cp313-musllinux_x86_64
	.tools/musl/forkmeter/environment/bin/python $(PYTEST) -q -m 'not long' $(CORE_TESTS) $(ARGS)

aarch64: $(VENV)/.wheels ## Run the core's tests on an emulated Arm, some on a kernel with 16 KiB pages (needs the same)
	$(BIN)/python -m tests.platforms.targets cp313-manylinux_aarch64
	tests/platforms/boot-aarch64 -q -m 'not long' $(ARM_KERNEL_TESTS)
	.tools/aarch64/forkmeter/environment/bin/python $(PYTEST) -q -m 'not long' $(addprefix --deselect=,$(NEED_A_KERNEL)) $(CORE_TESTS) $(ARGS)

peers: $(VENV)/.test ## Test forkmeter.prometheus on each release of prometheus_client that it supports
	for minor in 20 21 22 23 24 25 26 27; do \
	    $(BIN)/python -m pip install --quiet --upgrade --target .tools/client-$$minor "prometheus-client==0.$$minor.*" && \
	    PYTHONPATH=.tools/client-$$minor $(BIN)/python $(PYTEST) -q tests/shm/prometheus || exit; \
	done

fleet: $(VENV)/.test ## Test history on real RabbitMQ, Cassandra and OpenSearch (needs micromamba, Maven, Java 17)
	tests/fleet/install
	$(BIN)/python -m pytest -m fleet tests/exporter/history $(ARGS)

$(SANITIZED)/.built: $(VENV)/.test $(wildcard shm/forkmeter/*.py shm/forkmeter/*/*.py)
	FORKMETER_SANITIZE=1 $(BIN)/python setup.py --quiet build --force --build-base $(SANITIZED) --build-lib $(SANITIZED)
	@touch $@

sanitize: $(SANITIZED)/.built ## Run the core's tests under ASan and UBSan
	$(UNDER_SANITIZERS) $(PYTEST) -q $(CORE_TESTS) $(ARGS)

tsan: $(VENV)/.test ## Run the core in threads, and the threaded tests with no GIL, under ThreadSanitizer (needs micromamba)
	$(BIN)/python -m pytest -q tests/races
	tests/races/without-gil $(ARGS)

models: ## Check the lock-free protocols under weak memory with herd7; ARGS=sweep/visit picks one
	tests/models/install
	$(PYTHON) -m tests.models.check $(ARGS)

fuzz: $(SANITIZED)/.built $(VENV)/.fuzz ## Fuzz damaged segments for SECONDS, and the parsers for as long, under ASan and UBSan
	$(UNDER_SANITIZERS) -m tests.shm.segment.fuzz $(SECONDS)
	$(UNDER_SANITIZERS) -m tests.fuzz $(SECONDS) $(ARGS)

kills: $(VENV)/.test ## Kill KILLS workers at random instructions, and hold the segment against a ledger
	$(BIN)/python -m tests.soak.kills $(KILLS) $(ARGS)

soak: $(VENV)/.test ## Run gunicorn under load, kills, rule changes, history and scrapes for SECONDS; ARGS=year simulates 1,000 deploys
	$(BIN)/python -m tests.soak.$(if $(filter year,$(firstword $(ARGS))),$(ARGS),run $(SECONDS))

systemd: ## Boot real systemd in QEMU and try the units (needs root on Debian)
	tests/systemd/boot

clean: ## Remove everything that was built or installed
	rm -rf $(VENV) .tools build dist *.egg-info shm/forkmeter/*.so
