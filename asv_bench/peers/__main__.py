"""Check that pixvox and each installed peer agree, then time both. A failure exits with 1."""

import argparse
import importlib
import importlib.util
import operator
import re
import sys
from collections.abc import Sequence

import torch

import pixvox as pv
from asv_bench.benchmarks.timing import best_device
from asv_bench.peers import detection, fields, sparse
from asv_bench.peers.contest import TOLERANCE, Contest, Setting

PEERS = {
    "tinycudann": [fields.tinycudann],
    **{module: [sparse.convolution] for module in sparse.ADAPTERS},
    "torch": [fields.eikonal, sparse.pruning, detection.layers, detection.convolutions],
    "torchvision": [detection.suppression],
}
# Each drop-in, and a member whose module tells pixvox's from the original.
DROP_INS = {
    "tinycudann": "Network.forward",
    "MinkowskiEngine": "SparseTensor.__init__",
    "spconv": "ConvAlgo",
}


def is_installed(module: str) -> bool:
    """pixvox's own drop-ins do not count."""
    if importlib.util.find_spec(module) is None:
        return False
    if module not in DROP_INS:
        return True
    member = operator.attrgetter(DROP_INS[module])(importlib.import_module(module))
    return not member.__module__.startswith("pixvox.")


def outcome(contest: Contest, device: str) -> tuple[bool, str]:
    """Return whether it was timed, and the rest of its row in the printed table."""
    try:
        if not (difference := contest.disagreement()) <= TOLERANCE:
            return False, f"  the results differ by {difference:.2g}"
        ours, theirs = contest.seconds(device)
    except Exception as error:  # A peer may lack a pass on this device, and the others still count.
        return False, f"  failed: {error!r:.80}"
    return True, f"{1e6 * ours:12,.0f}{1e6 * theirs:12,.0f}{theirs / ours:8.2f}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m asv_bench.peers", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default=best_device())
    parser.add_argument("--peer", action="append", choices=PEERS, help="by default, all")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the work's name")
    parser.add_argument("--divide", type=int, help="the batches by this; 1, or 32 on the CPU")
    options = parser.parse_args(arguments)
    if options.divide is not None and options.divide < 1:
        parser.error(f"--divide is {options.divide}; expected at least 1")
    on_cpu = options.device == "cpu"
    setting = Setting(options.device, options.divide or (32 if on_cpu else 1))
    wanted = options.peer or list(PEERS)
    found = [module for module in wanted if is_installed(module)]

    print(
        f"On {'the CPU' if on_cpu else pv.device_info().name}, at 1/{setting.divisor} of each batch"
    )
    print(f"{'Peer':16}{'Work':66}{'pixvox µs':>12}{'Peer µs':>12}{'Ratio':>8}")
    status = 0
    for module in found:
        torch.manual_seed(0)
        for contest in (each for make in PEERS[module] for each in make(setting, module)):
            if re.search(options.only, contest.name):
                is_timed, text = outcome(contest, setting.device)
                status |= not is_timed
                print(f"{module:16}{contest.name:66}{text}", flush=True)
    if missing := [module for module in wanted if module not in found]:
        print(f"Not installed: {', '.join(missing)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
