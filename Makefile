PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES = $(shell find include cuda cpu host pyx -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

# One architecture keeps the build short: this machine's GPU, or 9.0 if it has none.
export PIXVOX_CUDA_ARCHS ?= native
RELEASE_ARCHS := 7.5 8.0 9.0 10.0 12.0
RELEASE_TOOLKIT := build/cuda12
# Projects pin this release too, and a distribution has only one version.
OLDER_NERFACC := 0.5.2
# For what `pip install dist/*.whl` must not take: it would conflict, or overwrite spconv-cu120.
OPTIONAL_DIST := dist/optional
LARGEST_WHEEL := 60000000
# pdoc finds fields, sparse, detect, rays and radiance through pixvox.
PUBLIC_MODULES := pixvox pixvox.sparse.maps pixvox.torch pixvox.torch.layer_tools pixvox.jax \
	$(addprefix pixvox.compat.,tinycudann minkowski spconv spconv.pytorch cumm ssd nerfacc)
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow

.PHONY: demo test test-torch sanitize lint format docs bench bench-peers asv bench-docs bench-site build wheel conda clean

demo: build .venv/demo.group
	$(BIN)/pixvox fit "$$($(BIN)/python -c 'from matplotlib import cbook; print(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))')" \
		-o build/demo.safetensors --preview build/demo.png
	@echo "The picture that the field has learnt is build/demo.png"

test: build .venv/test.group
	$(BIN)/pytest $(ARGS)

# It tests the wheels that `make wheel` has written.
test-torch:
	PYTHON="$(PYTHON)" .ci/torch-releases $(ARGS)

# Python is not built with the sanitizers, so their runtime, and what it intercepts, is preloaded.
sanitize: .venv/installed .venv/test.group
	PIXVOX_BUILD_DIR=build/sanitized/objects LDFLAGS="$(SANITIZERS)" \
		CXXFLAGS="-g1 $(SANITIZERS) -fno-sanitize-recover=all" \
		$(BIN)/python setup.py --quiet build --build-lib build/sanitized/lib
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1:suppressions='$(CURDIR)/tests/asan.supp'" \
		UBSAN_OPTIONS=print_stacktrace=1 \
		PYTHONPATH="$(CURDIR)/build/sanitized/lib" CUDA_VISIBLE_DEVICES= \
		$(BIN)/pytest --capture=sys -m "not huge and not measures_memory" $(ARGS)

# mypy reads the types of the frameworks that the tests install.
lint: .venv/installed .venv/test.group .venv/lint.group
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint pyx
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/lint.group
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

docs: build .venv/test.group .venv/docs.group
	$(BIN)/pdoc --docformat google --no-show-source --output-directory build/api $(PUBLIC_MODULES)

bench: build .venv/test.group
	$(BIN)/pytest asv_bench/test_quick.py --benchmark-columns=median,iqr,rounds $(ARGS)

bench-peers: build .venv/test.group
	$(BIN)/python -m asv_bench.peers $(ARGS)

asv: build .venv/asv.group
	$(BIN)/python asv_bench/record.py

bench-docs: .venv/demo.group
	$(BIN)/python -m asv_bench.report

bench-site: .venv/asv.group
	cd asv_bench && ../$(BIN)/asv publish

build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

# The wheel is built from the sdist, so nothing that lies about in the checkout gets into it.
wheel: .venv/release.group | $(RELEASE_TOOLKIT)
	rm -rf dist build/release
	CUDA_HOME="$(abspath $(RELEASE_TOOLKIT))" PIXVOX_CUDA_ARCHS="$(RELEASE_ARCHS)" $(BIN)/python -m build --outdir build/release
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/release/*.whl
	$(BIN)/abi3audit --strict dist/*.whl
	test "$$(cat dist/*.whl | wc -c)" -lt $(LARGEST_WHEEL)
	cp build/release/*.tar.gz dist
	$(BIN)/python -m build --outdir dist packaging/tinycudann
	$(BIN)/python -m build --outdir dist packaging/minkowski
	$(BIN)/python -m build --outdir $(OPTIONAL_DIST) packaging/spconv
	$(BIN)/python -m build --outdir $(OPTIONAL_DIST) packaging/cumm
	$(BIN)/python -m build --outdir dist packaging/ssd
	$(BIN)/python -m build --outdir dist packaging/nerfacc
	cp -r packaging/nerfacc build/release/nerfacc
	sed -i 's/^version = .*/version = "$(OLDER_NERFACC)"/' build/release/nerfacc/pyproject.toml
	$(BIN)/python -m build --outdir $(OPTIONAL_DIST) build/release/nerfacc

# What CUDA 12 compiles runs under every driver from 525 on; 12.8 is the first to know Blackwell.
build/cuda12:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge cuda-version=12.8 \
		cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-cccl cuda-nvtx-dev

conda:
	PIXVOX_VERSION="$$(sed -n 's/^__version__ = "\(.*\)"/\1/p' src/pixvox/__init__.py)" \
		PIXVOX_CUDA_ARCHS="$(RELEASE_ARCHS)" rattler-build build --recipe packaging/conda \
		--channel conda-forge --output-dir build/conda

clean:
	rm -rf build dist src/pixvox/*.so src/pixvox/_device_headers.json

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
