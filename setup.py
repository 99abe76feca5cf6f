"""Builds pixvox._core: Cython, C++ and CUDA compiled by ninja into one stable-ABI library.

PIXVOX_CUDA_ARCHS lists compute capabilities, such as "8.0 9.0", or is "native". MAX_JOBS limits
the number of compilers at once. CUDA_HOME selects a toolkit.
"""

import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.config.pyprojecttoml import load_file

# The meta-package pins nvcc, its back end and the headers to one release; they fail if they drift.
PYPI_TOOLKIT = "cuda-toolkit[nvcc,cccl,nvtx]==13.0.*"
OLDEST_TOOLKIT = (12, 8)
# Compute capabilities, as 10 * major + minor.
DEFAULT_ARCHS = {75, 80, 90}
ARCH_WITHOUT_GPU = 90
FIRST_DRIVER_FOR_CUDA_13 = 580
# For sources named *_hopper.cu, whose instructions no other architecture has.
HOPPER_ONLY = "-gencode=arch=compute_90a,code=sm_90a"
CUDA_TARGET = "sbsa" if platform.machine() == "aarch64" else platform.machine()
DEVICE_HEADERS = "_device_headers.json"

CXX_FLAGS = ["-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-fno-trapping-math"]
WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-psabi"]
LINK_FLAGS = ["-lcudart_static", "-lrt", "-ldl", "-lpthread", "-Wl,--exclude-libs,ALL"]


def installed_toolkit() -> Path | None:
    """Return the root of this machine's CUDA toolkit, if it has one that is recent enough."""
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if nvcc is None:
        return None
    # The program on PATH may be a link or a wrapper; a dry run tells where the real one is.
    probe = [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]
    report = subprocess.run(probe, capture_output=True, text=True, check=False).stderr
    here = re.search(r"_HERE_=(.*)", report)
    version = re.search(r"CUDACC_VER_MAJOR__=(\d+).*?CUDACC_VER_MINOR__=(\d+)", report)
    if not here or not version or tuple(map(int, version.groups())) < OLDEST_TOOLKIT:
        return None
    return Path(here[1]).parent


def package_folder(package: str, folder: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    roots = (spec and spec.submodule_search_locations) or []
    return next((Path(root, folder) for root in roots if Path(root, folder).exists()), None)


def find_toolkit() -> Path | None:
    from_pypi = package_folder("nvidia", "cu13/bin/nvcc")
    return installed_toolkit() or (from_pypi and from_pypi.parents[1])


def toolkit_requirements() -> list[str]:
    return [] if find_toolkit() else [PYPI_TOOLKIT]


def build_requirements() -> list[str]:
    """Return all that the build needs from PyPI, for a build without pip's isolation."""
    project = load_file("pyproject.toml")
    return [*project["build-system"]["requires"], *toolkit_requirements()]


def ask_nvidia_smi(field: str) -> list[str]:
    """Return a line for each of this machine's GPUs."""
    status, found = subprocess.getstatusoutput(
        f"nvidia-smi --query-gpu={field} --format=csv,noheader"
    )
    return re.findall(r"^[\d.]+", found, re.MULTILINE) if status == 0 else []


def ask_nvcc(toolkit: Path, option: str) -> str:
    return subprocess.check_output([toolkit / "bin/nvcc", option], text=True)


def own_architectures(toolkit: Path) -> set[int]:
    """Return those of this machine's GPUs that pixvox supports, or the nearest that nvcc knows."""
    known = [int(arch) for arch in re.findall(r"sm_(\d+)", ask_nvcc(toolkit, "--list-gpu-code"))]
    cards = [int(name.replace(".", "")) for name in ask_nvidia_smi("compute_cap")]
    usable = [card for card in cards if card >= min(DEFAULT_ARCHS)]
    drivers = [int(version.partition(".")[0]) for version in ask_nvidia_smi("driver_version")]
    is_cuda_12 = "release 12." in ask_nvcc(toolkit, "--version")
    if usable and not is_cuda_12 and drivers[0] < FIRST_DRIVER_FOR_CUDA_13:
        raise SystemExit(
            f"the NVIDIA driver is {drivers[0]}, and cannot run what CUDA 13 compiles. Install "
            "pixvox's wheel, or set CUDA_HOME to a toolkit of 12.8 or 12.9; `make build/cuda12` "
            "fetches one. To build for another machine, set PIXVOX_CUDA_ARCHS."
        )
    return {max(arch for arch in known if arch <= card) for card in usable}


def architectures(toolkit: Path) -> set[int]:
    setting = os.environ.get("PIXVOX_CUDA_ARCHS")
    if not setting:
        newer = {arch for arch in own_architectures(toolkit) if arch > max(DEFAULT_ARCHS)}
        return DEFAULT_ARCHS | newer
    if setting == "native":
        return own_architectures(toolkit) or {ARCH_WITHOUT_GPU}
    names = re.split(r"[\s,;]+", setting.strip())
    archs = {int(name.replace(".", "")) if re.fullmatch(r"\d+\.?\d", name) else 0 for name in names}
    if min(archs) < min(DEFAULT_ARCHS):
        raise SystemExit(
            f"PIXVOX_CUDA_ARCHS is {setting!r}; expected a list such as '8.0 9.0', from 7.5 on"
        )
    return archs


def architecture_flags(toolkit: Path) -> list[str]:
    archs = sorted(architectures(toolkit))
    machine_code = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    return [*machine_code, f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}"]


def command(*words: object) -> str:
    return shlex.join(map(str, words)).replace("$", "$$")


def rule_for(source: Path) -> str:
    return "hopper" if source.stem.endswith("_hopper") else source.suffix[1:]


def ninja_file(folder: Path) -> str:
    toolkit = find_toolkit()
    if toolkit is None:
        raise SystemExit("the build needs nvcc; build with pip or make, which fetch it")
    # conda's toolkit has its headers and libraries only under targets/.
    prefixes = [toolkit, *toolkit.glob(f"targets/{CUDA_TARGET}-linux")]
    cxx = shlex.split(os.environ.get("CXX", "c++"))
    common = ["-std=c++20", "-Iinclude"]
    host = [*cxx, *common, *CXX_FLAGS, *(f"-isystem{root}/include" for root in prefixes)]
    host += shlex.split(os.environ.get("CXXFLAGS", ""))
    # A sanitizer's reports need the symbols, and its checks make -O3 very slow to compile.
    is_sanitized = any(flag.startswith("-fsanitize") for flag in host)
    optimisation = "-O1" if is_sanitized else "-O3"
    binding = ["-O1" if is_sanitized else "-O2", "-fno-plt"]
    binding += ["-DPy_LIMITED_API=0x030A0000", "-Ipyx", "-includecpp/buffer_protocol.h"]
    binding += [f"-isystem{sysconfig.get_path('include')}"]
    # Without that package, dlpack.h has to be where the compiler looks, as conda's is.
    if dlpack := package_folder("tvm_ffi", "include"):
        binding += [f"-isystem{dlpack}"]
    nvcc = [
        *(toolkit / "bin/nvcc", *common, "-O3", "--extended-lambda", "--expt-relaxed-constexpr"),
        *("-ccbin", cxx[-1], "-Xcompiler", ",".join(CXX_FLAGS)),
        *shlex.split(os.environ.get("NVCCFLAGS", "")),
    ]
    link = [f"-L{root / name}" for root in prefixes for name in ("lib64", "lib")]
    link += [*LINK_FLAGS, *shlex.split(os.environ.get("LDFLAGS", ""))]
    link += [] if is_sanitized else ["-s"]
    cython = [sys.executable, "-m", "cython", "--cplus", "-3", "-Ipyx"]
    cython += ["--module-name", "pixvox._core"]
    compile_one = "-MD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc"

    roots = [Path(name) for name in ("cuda", "cpu", "host")]
    sources = [path for kind in ("*.cu", "*.cpp") for root in roots for path in root.rglob(kind)]
    bindings = [path for kind in ("*.pyx", "*.pxd") for path in Path("pyx").rglob(kind)]
    objects = {path: f"{folder}/{path}.o" for path in sorted(sources)}
    return "\n".join(
        [
            f"builddir = {folder}",
            f"rule cu\n  command = {command(*nvcc, *architecture_flags(toolkit))} {compile_one}",
            f"rule hopper\n  command = {command(*nvcc, HOPPER_ONLY)} {compile_one}",
            f"rule cpp\n  command = {command(*host, optimisation, *WARNINGS)} {compile_one}",
            f"rule binding\n  command = {command(*host, *binding)} {compile_one}",
            f"rule cython\n  command = {command(*cython)} $in -o $out",
            f"rule link\n  command = {command(*cxx)} -shared $in -o $out {command(*link)}",
            f"build {folder}/core.cpp: cython pyx/core.pyx | {command(*sorted(bindings))}",
            f"build {folder}/core.o: binding {folder}/core.cpp",
            *(f"build {out}: {rule_for(path)} {path}" for path, out in objects.items()),
            f"build {folder}/core.so: link {folder}/core.o {command(*objects.values())}",
            "",
        ]
    )


def write_device_headers(target: Path) -> None:
    """Keep the headers that NVRTC compiles beside the library that was built from the same ones."""
    found = [*Path("include").rglob("*.h"), *Path("cuda").rglob("*.cuh")]
    paths = sorted(path for path in found if path.parent.name in ("core", "fields"))
    target.write_text(json.dumps({path.as_posix(): path.read_text() for path in paths}))


class NinjaBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # Not build_temp, which pip makes anew each time: a rebuild needs the earlier objects.
        folder = Path(os.environ.get("PIXVOX_BUILD_DIR", "build/objects"))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.ninja").write_text(ninja_file(folder))
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        ninja = [sys.executable, "-m", "ninja"] if importlib.util.find_spec("ninja") else ["ninja"]
        ninja += ["-f", str(folder / "build.ninja"), "-j", jobs, "--quiet"]
        if subprocess.run(ninja, check=False).returncode:
            raise SystemExit("the build failed; the compiler's messages are above")
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / "core.so", target)
        write_device_headers(target.with_name(DEVICE_HEADERS))

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        write_device_headers(Path("src/pixvox", DEVICE_HEADERS))


if __name__ == "__main__":
    setup(
        ext_modules=[Extension("pixvox._core", sources=[], py_limited_api=True)],
        cmdclass={"build_ext": NinjaBuild},
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
        setup_requires=toolkit_requirements(),
    )
