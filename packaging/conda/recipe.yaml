# `make conda` builds this.
schema_version: 1

context:
  version: ${{ env.get("PIXVOX_VERSION") }}

package:
  name: pixvox
  version: ${{ version }}

# A feedstock gives the sdist's url and sha256 here, and the version above as a number.
source:
  path: ../..

build:
  number: 0
  string: cuda${{ cuda_compiler_version | version_to_buildstring }}_h${{ hash }}_0
  skip: not linux or cuda_compiler_version == "None"
  python:
    version_independent: true
    entry_points:
      - pixvox = pixvox._cli:main
  script:
    env:
      PIXVOX_CUDA_ARCHS: ${{ env.get("PIXVOX_CUDA_ARCHS", default="7.5 8.0 9.0 10.0 12.0") }}
    content: MAX_JOBS="$CPU_COUNT" "$PYTHON" -m pip install . --no-deps --no-build-isolation -vv

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ compiler("cuda") }}
    - ${{ stdlib("c") }}
    - ninja
  host:
    - python ${{ python_min }}.*
    - pip
    - setuptools >=77
    - cython >=3.1
    - dlpack >=1.2
    - cuda-version ${{ cuda_compiler_version }}.*
    - cuda-cccl
    - cuda-cudart-dev
    - cuda-cudart-static
    - cuda-nvtx-dev
  run:
    - python >=${{ python_min }}
    # What python-abi3 would export; it has no release for 3.10.
    - _python_abi3_support 1.*
    - msgpack-python >=1.0
    - numpy >=1.26
    - pillow >=10.3
    - safetensors >=0.4.3
    - tqdm >=4.66
    - typing_extensions >=4.4
  run_constraints:
    - pytorch >=2.1
    - jax >=0.7
  ignore_run_exports:
    # The runtime is linked statically, so the package goes with either CUDA, or with none.
    by_name:
      - __cuda
      - cuda-cudart
      - cuda-nvtx
      - cuda-version

tests:
  - python:
      imports:
        - pixvox.detect
        - pixvox.fields
        - pixvox.radiance
        - pixvox.rays
        - pixvox.sparse
      pip_check: true
  - requirements:
      run:
        - hypothesis
        - pytest
    files:
      source:
        - tests/conftest.py
        - tests/installed/
    script:
      - pytest tests/installed

about:
  summary: Fast CUDA and CPU kernels for learning on pixels, points and voxels
  description: |
    Neural fields, sparse voxel networks and detection operations for NumPy, PyTorch, CuPy and JAX,
    with stand-ins for tiny-cuda-nn, nerfacc, MinkowskiEngine, spconv and the MLPerf SSD extension.
  license: Apache-2.0
  license_file: LICENSE
