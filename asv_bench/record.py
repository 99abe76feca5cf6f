"""Run the asv suite on the pixvox that this interpreter imports, and file the results by device."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pixvox as pv

HERE = Path(__file__).resolve().parent
# asv would otherwise key its graphs by the path of the interpreter.
ENVIRONMENT = "existing"


def git(*arguments: object, folder: Path, stdin: bytes | None = None) -> bytes:
    command = ["git", "-C", str(folder), *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def repository_of_one(folder: Path, commit_text: bytes) -> str:
    """asv files results only under a commit that git knows, so make a repository that knows it."""
    git("init", "--quiet", folder=folder)
    store = ["hash-object", "-t", "commit", "-w", "--stdin"]
    commit = git(*store, folder=folder, stdin=commit_text).decode().strip()
    for name in ("shallow", "HEAD"):
        (folder / ".git" / name).write_text(f"{commit}\n")
    return commit


def describe_machine() -> dict[str, str]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = processor[1] if processor else platform.machine()
    device = pv.device_info().name if pv.device_count() else cpu
    return {
        "machine": re.sub(r"\W+", "-", device).strip("-"),
        "os": platform.system(),
        "arch": platform.machine(),
        "cpu": cpu,
        "num_cpu": str(len(os.sched_getaffinity(0))),
        "ram": f"{pv.memory_info('cpu').total >> 30} GiB",
    }


def file_results(made: Path) -> None:
    for path in made.rglob("*.json"):
        content = json.loads(path.read_text())
        target = HERE / "results" / path.relative_to(made)
        if "commit_hash" in content:
            content["env_name"] = ENVIRONMENT
            content["python"] = content["params"]["python"] = "{}.{}".format(*sys.version_info)
            target = target.with_name(f"{content['commit_hash'][:8]}-{ENVIRONMENT}.json")
            if target.exists():
                content["results"] = json.loads(target.read_text())["results"] | content["results"]
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(json.dumps(content, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--commit-file",
        type=Path,
        help="the output of 'git cat-file commit HEAD', for a copy of the tree without history",
    )
    parser.add_argument("--bench", default=".", help="run only benchmarks that match this pattern")
    options = parser.parse_args()
    commit_file = options.commit_file
    if commit_file is None and git("status", "--porcelain", "-uno", ":!results", folder=HERE):
        parser.exit(1, "commit first: results are filed under the current commit\n")
    text = (
        commit_file.read_bytes() if commit_file else git("cat-file", "commit", "HEAD", folder=HERE)
    )

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        commit = repository_of_one(folder, text)
        config = json.loads((HERE / "asv.conf.json").read_text())
        config |= {"repo": ".", "benchmark_dir": str(HERE / "benchmarks")}
        (folder / "asv.conf.json").write_text(json.dumps(config))
        machine = describe_machine()
        # asv drops PYTHONPATH, and passes this on in its place.
        environment = os.environ | {"ASV_PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        environment["PIXVOX_BENCH_HAS_GPU"] = "1" if pv.device_count() else ""
        for arguments in (
            ["machine", *(f"--{key}={value}" for key, value in machine.items())],
            [
                "run",
                "--python=same",
                f"--set-commit-hash={commit}",
                "-e",
                "-m",
                machine["machine"],
                "--bench",
                options.bench,
            ],
        ):
            command = [sys.executable, "-m", "asv", *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True)
        file_results(folder / "results")


if __name__ == "__main__":
    main()
