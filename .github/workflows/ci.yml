name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test-and-lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  sanitizers:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make sanitize

  wheel:
    runs-on: ubuntu-24.04
    # The wheel needs a glibc as new as the one it is built on.
    container: quay.io/pypa/manylinux_2_28_x86_64
    steps:
      - uses: actions/checkout@v4
      - run: make wheel PYTHON=python3.11
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  install:
    needs: wheel
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include:
          - { python: "3.11", beside: "torch==2.1.2 numpy==1.26.4" }
          - { python: "3.12", beside: "torch" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: pip install dist/*.whl ${{ matrix.beside }} pytest hypothesis "setuptools>=77"
      - run: pytest tests/installed tests/frameworks --ignore tests/frameworks/test_jax.py

  gpu:
    # A pull request's code is a stranger's, and must not run on our own machine.
    if: github.event_name != 'pull_request'
    needs: test-and-lint
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: make build && .venv/bin/pip install --no-build-isolation --editable '.[cudnn]'
      - run: make test ARGS=--require-cuda
      - run: make asv
      - uses: actions/upload-artifact@v4
        with:
          name: asv-results
          path: asv_bench/results
