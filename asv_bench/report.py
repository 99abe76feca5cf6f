"""Write the tables of docs/performance.md and the README's chart from the newest filed results."""

import math
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asv_bench import stated
from asv_bench.filed import REFERENCE_CARD, RESULTS, Case, history, newest

DOCS = Path(__file__).resolve().parents[1] / "docs"
PASSES = {"forward": "forward", "both": "both ways"}
# spconv-triton tunes itself for many minutes, so it is not timed at every commit.
PEER_NAMES = {
    "eager": "PyTorch, eager",
    "compiled": "PyTorch, compiled",
    "spconv-triton": "spconv-triton*",
}
NATIVE = "our own Trainer"
Values = dict[Case, float]
# The jobs that open the page, and the work and workload of each one's row in the full table.
JOBS = {
    "Fit an image with a hash grid: one training step": ("Field, training step", "image"),
    "Train a NeRF-sized hash grid: one step": ("Field, training step", "rays"),
    "Evaluate that grid on one batch": ("Field, inference", "rays"),
    "Train a fused MLP, 64 wide: one step": ("Field, training step", "mlp64"),
    "nerfacto's fields, forward and backward": ("Fields through the drop-in", "nerfacto"),
    "Train an SDF with an eikonal loss: one step": ("Eikonal step", "volume"),
    "Your own MLP with biases, 64 wide: both ways": ("fuse_mlp, both ways", "bias"),
    "Fit a radiance field to the lego scene": ("Radiance field, training", "lego"),
    "Train SECOND's backbone under autocast: one step": ("SECOND's backbone", "training, autocast"),
    "Train MinkUNet18 on lidar under autocast: one step": ("MinkUNet step", "MinkUNet18 autocast"),
    "Train MinkUNet34C on lidar in f32: one step": ("MinkUNet step", "MinkUNet34C float32"),
    "One sparse convolution of 64 channels on lidar, forward": (
        "Sparse convolution, forward",
        "lidar, 64 channels",
    ),
    "Build that convolution's kernel map": ("Kernel map", "lidar"),
    "Train SSD300 on 128 images: one step": ("SSD300 step", "128 images"),
    "NMS of 5,000 boxes in 80 classes": ("NMS", "5,000 in 80 classes"),
}


class Row(NamedTuple):
    """Times are in microseconds."""

    work: str
    workload: str
    time: float
    peer_time: float | None = None
    peer: str = ""  # with a star if it was recorded separately
    floor: float | None = None
    memory: float | None = None


def times_of(values: Values, benchmark: str) -> dict[tuple, float]:
    return {case[1:]: 1e6 * value for case, value in values.items() if case[0] == benchmark}


def field_rows(values: Values) -> Iterator[Row]:
    steps, inferences = (
        times_of(values, f"fields.Times.track_{name}") for name in ("step", "inference")
    )
    for name, (peer, _) in stated.FIELDS.items():
        memory = values["fields.Memory.track_training_peak", name]
        floor = stated.FIELD_FLOORS[name][0]
        yield Row("Field, training step", name, steps[name,], peer, "tiny-cuda-nn*", floor, memory)
    for name, (_, peer) in stated.FIELDS.items():
        floor = stated.FIELD_FLOORS[name][1]
        yield Row("Field, inference", name, inferences[name,], peer, "tiny-cuda-nn*", floor)
    time = times_of(values, "drop_in.Nerfacto.track_forward_and_backward")[()]
    peer, floor = stated.NERFACTO, stated.NERFACTO_FLOOR
    yield Row("Fields through the drop-in", "nerfacto", time, peer, "tiny-cuda-nn*", floor)
    for (name,), time in times_of(values, "drop_in.GraphStep.track_step").items():
        floor = stated.FIELD_FLOORS[name][0]
        yield Row("Drop-in step from a graph", name, time, steps[name,], NATIVE, floor)
    eikonal = times_of(values, "fields.Eikonal.track_time")
    yield from beside_peers(
        "Eikonal step",
        {("volume", *case): time for case, time in eikonal.items()},
        {"volume": stated.FIELD_FLOORS["volume"][0]},
    )
    for (variant,), time in times_of(values, "fields.Options.track_step").items():
        floor = stated.VARIANT_FLOORS.get(variant, stated.FIELD_FLOORS[variant.split()[0]][0])
        yield Row("Field step with an option", variant, time, floor=floor)


def network_rows(values: Values) -> Iterator[Row]:
    times = times_of(values, "networks.BothWays.track_time")
    for row in beside_peers("fuse_mlp, both ways", times, stated.NETWORK_FLOORS):
        memory = values["networks.BothWays.track_memory", row.workload, "pixvox"]
        work = "Field too wide to fuse, both ways" if row.workload == "field512" else row.work
        yield row._replace(work=work, memory=memory)


def ray_rows(values: Values) -> Iterator[Row]:
    times = times_of(values, "rays.Rays.track_kernels")
    works = {
        "marching": "Marching",
        "compositing": "Compositing, forward",
        "both_ways": "Compositing, both ways",
    }
    for place, (name, work) in enumerate(works.items()):
        for case, peers in stated.RAYS.items():
            floor = stated.RAY_SAMPLES[case] * stated.RAY_FLOORS[place]
            yield Row(work, f"rays: {case}", times[case, name], peers[place], "nerfacc*", floor)
    for name, (peer, decibels) in stated.RADIANCE.items():
        reached = -10 * math.log10(values["radiance.Scenes.track_error", name])
        # A time is comparable only if the quality is no lower.
        compared = (peer, "nerfacc*") if reached >= decibels else ()
        time = 1e6 * values["radiance.Scenes.track_training", name]
        yield Row("Radiance field, training", name, time, *compared)
    for work, name in (("the whole command", "command"), ("a picture 800 high", "drawing")):
        for (scene,), time in times_of(values, f"radiance.Scenes.track_{name}").items():
            yield Row(f"Radiance field, {work}", scene, time)


def host_rows(values: Values) -> Iterator[Row]:
    calls = times_of(values, "host.SmallCall.track_call")
    two = calls.pop(("two of PyTorch's",), None)
    for (call,), time in calls.items():
        yield Row("Host time of a small call", call, time, two, "two of PyTorch's")
    for time in times_of(values, "host.Import.track_import").values():
        yield Row("Start", "import", time)
    for (name, cache), time in times_of(values, "host.Compilation.track_compile").items():
        yield Row("Start", f"{name}, {cache} compile", time)


def sparse_rows(values: Values) -> Iterator[Row]:
    for place, name in enumerate(["forward", "forward_and_backward"]):
        work = f"Sparse convolution, {[*PASSES.values()][place]}"
        for case, time in times_of(values, f"sparse.Convolution.track_{name}").items():
            best, floor = stated.SPARSE_CONVOLUTIONS[case][place]
            peers = [(best, "best of three*")]
            if case in stated.FLEXGEMM:
                peers.append((stated.FLEXGEMM[case][place], "FlexGEMM*"))
            yield Row(work, "{}, {} channels".format(*case), time, *min(peers), floor)
        for (factor,), time in times_of(values, f"sparse.WideConvolution.track_{name}").items():
            channels, *passes = stated.WIDE_CONVOLUTIONS[factor]
            peer, floor = passes[place]
            yield Row(
                work, f"surface/{factor}, {channels} channels", time, peer, "FlexGEMM*", floor
            )
    maps = times_of(values, "sparse.KernelMap.track_build")
    for work, use in (("Kernel map", "inference"), ("Kernel map with pair lists", "training")):
        for cloud, peer in stated.KERNEL_MAPS.items():
            yield Row(
                work, cloud, maps[cloud, use], peer, "spconv*", stated.KERNEL_MAP_FLOORS[cloud]
            )
    yield from beside_peers(
        "Pruning", times_of(values, "sparse.Pruning.track_prune"), stated.PRUNING_FLOORS
    )
    yield from beside_peers(
        "MinkUNet step", times_of(values, "sparse.UNetStep.track_step"), stated.UNET_FLOORS
    )
    for (use, library), time in times_of(values, "sparse.DropIns.track_time").items():
        name = "MinkowskiEngine" if library == "pixvox" else "spconv"
        yield Row("MinkUNet18 by drop-in", f"{use}, {name}", time)
    second = times_of(values, "sparse.SecondBackbone.track_step")
    for (use, precision, library), time in second.items():
        if library == "pixvox":
            peer = second[use, precision, "spconv-triton"]
            yield Row("SECOND's backbone", f"{use}, {precision}", time, peer, "spconv-triton")
    for (voxels,), time in times_of(values, "sparse.Scaling.track_time").items():
        floor, memory = voxels * stated.SCALING_FLOOR, values["sparse.Scaling.track_memory", voxels]
        yield Row("New map and convolution", f"{voxels:,} voxels", time, floor=floor, memory=memory)


def beside_peers(work: str, times: dict[tuple, float], floors: dict) -> Iterator[Row]:
    """The keys are a workload and a library. The peer is the fastest of the other libraries."""
    for (workload, library), time in times.items():
        if library == "pixvox":
            peers = [
                (t, other)
                for (name, other), t in times.items()
                if name == workload and other != library
            ]
            peer_time, peer = min(peers)
            peer = PEER_NAMES.get(peer, peer)
            yield Row(work, workload, time, peer_time, peer, floors[workload])


def detection_rows(values: Values) -> Iterator[Row]:
    layers = {
        "BatchNorm": ("Batch norm", None, stated.BATCH_NORM_FLOORS),
        "MaxPool": ("Max pooling", "64x150x150", {"64x150x150": stated.MAX_POOL_FLOORS}),
        "Convolution": ("Dense convolution", None, stated.CONVOLUTION_FLOORS),
        "MatchingAndLoss": ("Matching and loss", "128 images", {"128 images": stated.LOSS_FLOORS}),
    }
    for benchmark, (work, only_workload, floors) in layers.items():
        times = times_of(values, f"detect.{benchmark}.track_time")
        for place, (passes, wording) in enumerate(PASSES.items()):
            chosen = {
                (only_workload or case[0], case[-1]): t
                for case, t in times.items()
                if case[-2] == passes
            }
            yield from beside_peers(
                f"{work}, {wording}", chosen, {name: both[place] for name, both in floors.items()}
            )
    for (name,), time in times_of(values, "detect.Boxes.track_time").items():
        yield Row("Boxes", name, time, floor=stated.BOX_FLOORS[name])
    yield from beside_peers("NMS", times_of(values, "detect.Nms.track_time"), stated.NMS_FLOORS)
    steps = times_of(values, "detect.TrainingStep.track_time")
    yield from beside_peers(
        "SSD300 step",
        {("128 images", *case): time for case, time in steps.items()},
        {"128 images": stated.SSD_FLOOR},
    )


def rows_by_part() -> dict[str, list[Row]]:
    values = newest(history(RESULTS / REFERENCE_CARD))
    parts = {
        "Fields": lambda values: [*field_rows(values), *network_rows(values)],
        "Rays": ray_rows,
        "Sparse": sparse_rows,
        "Detection": detection_rows,
        "Host": host_rows,
    }

    def with_memory(row: Row) -> Row:
        peak = values.get(("memory.Peak.track_peak", f"{row.work}: {row.workload}"))
        return row._replace(memory=row.memory or peak)

    return {part: [*map(with_memory, rows(values))] for part, rows in parts.items()}


def mean_ratios(rows: list[Row]) -> dict[str, float]:
    compared = [row for row in rows if row.peer_time]
    return {
        work: statistics.geometric_mean(
            row.peer_time / row.time for row in compared if row.work == work
        )
        for work in dict.fromkeys(row.work for row in compared)
    }


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def jobs_table(rows: list[Row]) -> str:
    by_name = {(row.work, row.workload): row for row in rows}
    lines = ["| Job | pixvox, µs | Peer | Its µs | Ratio |", "|---|--:|---|--:|--:|"]
    for job, name in JOBS.items():
        row = by_name[name]
        peer, ratio = row.peer.replace("*", "\\*"), f"**{row.peer_time / row.time:.2f}**"
        lines.append(f"| {job} | {figure(row.time)} | {peer} | {figure(row.peer_time)} | {ratio} |")
    return "\n".join(lines)


def full_table(rows: list[Row]) -> str:
    means = mean_ratios(rows)
    lines = [
        "| Work (mean ratio) | Workload | µs | Peer | Its µs | Ratio | Floor / µs | Peak MiB |",
        "|---|---|--:|---|--:|--:|--:|--:|",
    ]
    for previous, row in zip([None, *rows], rows, strict=False):
        title = (
            f"**{row.work}** ({means[row.work]:.2f})" if row.work in means else f"**{row.work}**"
        )
        cells = [
            "" if previous and previous.work == row.work else title,
            row.workload,
            figure(row.time),
            row.peer.replace("*", "\\*"),
            figure(row.peer_time),
            f"{row.peer_time / row.time:.2f}" if row.peer_time else "",
            f"{row.floor / row.time:.0%}" if row.floor else "",
            figure(row.memory and row.memory / 2**20),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def with_current_tables(page: str) -> str:
    """Fill in the page between each ``<!-- generated: NAME -->`` and the next ``<!-- end -->``."""
    rows = [row for part in rows_by_part().values() for row in part]
    tables = {"jobs": jobs_table(rows), "all": full_table(rows)}
    return re.sub(
        r"(?s)(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)",
        lambda found: f"{found[1]}\n{tables[found[2]]}\n\n",
        page,
    )


def draw_chart(path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    chart = Figure(figsize=(7.5, 7.2), layout="constrained")
    axes = chart.subplots()
    for part, rows in rows_by_part().items():
        if part == "Host":
            continue
        means = mean_ratios([row for row in rows if row.peer != NATIVE])
        bars = axes.barh(list(means), list(means.values()), label=part)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed on an H100, against the fastest peer (geometric mean)")
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    # The same results give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        chart.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    page = DOCS / "performance.md"
    page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
    draw_chart(DOCS / "speed.svg")
