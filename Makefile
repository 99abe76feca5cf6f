PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES = $(shell find include cuda cpu host pyx -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

# One architecture keeps the build short: this machine's GPU, or 9.0 if it has none.
export PIXVOX_CUDA_ARCHS ?= native

.PHONY: demo test lint format bench asv bench-docs bench-site build clean

demo: build .venv/demo.group
	$(BIN)/pixvox fit "$$($(BIN)/python -c 'from matplotlib import cbook; print(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))')" \
		-o build/demo.safetensors --preview build/demo.png
	@echo "The picture that the field has learnt is build/demo.png"

test: build .venv/test.group
	$(BIN)/pytest $(ARGS)

# mypy reads the types of the frameworks that the tests install.
lint: .venv/installed .venv/test.group .venv/lint.group
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint pyx
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/lint.group
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

bench: build .venv/test.group
	$(BIN)/pytest asv_bench/test_quick.py --benchmark-columns=median,iqr,rounds $(ARGS)

asv: build .venv/asv.group
	$(BIN)/python asv_bench/record.py

bench-docs: .venv/demo.group
	$(BIN)/python -m asv_bench.report

bench-site: .venv/asv.group
	cd asv_bench && ../$(BIN)/asv publish

build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

clean:
	rm -rf build src/pixvox/*.so src/pixvox/_device_headers.json

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade "pip>=25.1" setuptools
	touch $@

# The build's tools stay in .venv, where their paths do not change, so that builds are incremental.
.venv/installed: .venv/created pyproject.toml setup.py
	$(BIN)/python -c 'import setup; print(*setup.build_requirements(), sep="\n")' > .venv/build.txt
	$(PIP) -r .venv/build.txt
	@echo "Building pixvox; the first time takes a few minutes."
	$(PIP) --no-build-isolation --editable .
	touch $@

.venv/%.group: .venv/created pyproject.toml
	$(PIP) --group $*
	touch $@
