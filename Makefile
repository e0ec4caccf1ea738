PYTHON ?= python3
VENV ?= .venv
CUDA ?= 13
BIN := $(VENV)/bin
CYTHON_FILES := $(shell find cuda_mdspan/_launch -name '*.pyx' -o -name '*.pxi')
NATIVE_HEADERS := $(shell find cuda_mdspan/_launch -name '*.h')
CXX_FILES = $(shell find include examples tests benchmarks -name '*.cuh' -o -name '*.cu' -o -name '*.hpp' -o -name '*.cpp')

.PHONY: demo test frameworks environment lint hooks docs benchmark wheels

demo: $(VENV)/.installed
	@$(BIN)/python examples/quickstart.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist loadscope $(ARGS)

# Apart from `test`, since torch can be a download of gigabytes.
frameworks: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --requirement .ci/frameworks.txt

# All that `test`, `lint` and `docs` use. After this, they can run side by side.
environment: $(VENV)/.test $(VENV)/.lint $(VENV)/.docs frameworks

benchmark: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

# PYTHONS="3.12 3.13" builds fewer.
wheels:
	.ci/manylinux

lint: $(VENV)/.lint frameworks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(BIN):$$PATH" cython-lint $(CYTHON_FILES)
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES) $(NATIVE_HEADERS)

hooks: $(VENV)/.lint frameworks
	$(BIN)/pre-commit install

# Each page is read anew, since its links can break when another page changes.
docs: $(VENV)/.docs
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs
	cp build/docs/README.html build/docs/index.html
	@echo "Open build/docs/index.html"

# CuPy is installed only where there is a GPU to use it on.
$(VENV)/.installed: pyproject.toml setup.py $(CYTHON_FILES) $(NATIVE_HEADERS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[cu$(CUDA)]'
	if $(BIN)/python -c 'import sys, cuda_mdspan; sys.exit(not cuda_mdspan.gpu_available())'; then \
	    $(BIN)/python -m pip install --quiet cupy-cuda$(CUDA)x; fi
	touch $@

# An extra's packages are installed by name, which spares a second build of the launch path.
$(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: $(VENV)/.installed
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	    print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@
