PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# Each of two test processes gets one core. The tests of threads ask for more, which must sleep when idle.
ONE_CORE := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1
# Packages are installed uncompiled, which is quicker if each process can then keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint docs wheel bench

setup: .venv/dev.stamp

# Torch goes first and is pinned, so that the package's range does not pull in another build.
.venv/%.stamp: pyproject.toml
	test -x "$(BIN)/python" || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --no-compile torch==2.13.0
	"$(BIN)/python" -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

demo: setup
	"$(BIN)/python" experiments/demo.py

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# Any warning, such as an annotation that does not resolve, is an error.
docs: setup
	"$(BIN)/python" -W error::UserWarning -m pdoc --output-directory build/api multiscale samplers estimators

# Builds the wheel, and runs it from an empty folder.
wheel: setup
	rm -rf build/lib dist
	"$(BIN)/python" -m pip wheel --quiet --no-deps --wheel-dir dist .
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && cd "$$folder" \
		&& "$(BIN)/python" -m pip install --quiet --no-deps --target site "$(CURDIR)"/dist/*.whl \
		&& PYTHONPATH=site "$(BIN)/python" "$(CURDIR)/tests/check_install.py"

test: setup
	$(MAKE) --jobs 2 --output-sync lint wheel docs
	$(ONE_CORE) "$(BIN)/pytest" --numprocesses 2 --dist loadfile

# For example: make bench DATA="--images Set12 --ising configurations.npz"
bench: .venv/bench.stamp
	"$(BIN)/python" experiments/benchmarks/run.py --docs docs $(DATA)
