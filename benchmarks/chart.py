"""Turns the races that `speed.py --json` recorded into the table and chart of docs/performance.md.

python benchmarks/chart.py races.jsonl docs/images/speed.png
"""

import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

SPELLINGS = {"pytorch": "PyTorch", "jax": "JAX", "tensorflow": "TensorFlow"}
SPELLINGS |= {"onnx_runtime": "ONNX Runtime", "openvino": "OpenVINO"}
COLOURS = {"train": "#1f6fb2", "predict": "#e08a1e"}


def summarized(race):
    """The race's name, Convlet's seconds, and the name and seconds of the fastest peer."""
    seconds = {name: result["seconds"] for name, result in race["results"].items()}
    own, (network, _, batch) = seconds.pop("convlet"), race["work"].partition(":")
    peer = min(seconds, key=lambda name: statistics.median(seconds[name]))
    framework, _, mode = peer.partition(" ")
    name = f"{race['job'].capitalize()} {network}" + (f", {batch} at once" if batch else "")
    return name, own, f"{SPELLINGS[framework]} {mode}".strip(), seconds[peer]


def milliseconds(seconds):
    low, middle, high = (
        float(f"{1000 * each:.3g}") for each in (min(seconds), statistics.median(seconds), max(seconds))
    )
    return f"{middle:,g} ({low:,g} to {high:,g})"


def main(races_path, chart_path):
    bars, drawn = [], []
    print("| Work | Convlet, ms | Fastest peer | Its ms | Ratio |\n|---|---|---|---|---|")
    for race in map(json.loads, Path(races_path).read_text().splitlines()):
        name, own, peer, theirs = summarized(race)
        ratio = statistics.median(theirs) / statistics.median(own)
        print(f"| {name} | {milliseconds(own)} | {peer} | {milliseconds(theirs)} | {ratio:.2f}x |")
        (drawn if race["work"].startswith("drawn") else bars).append((name, ratio, race["job"]))
    if drawn:
        bars.append(
            (
                f"Train {len(drawn)} drawn networks",
                statistics.geometric_mean(bar[1] for bar in drawn),
                "train",
            )
        )
    names, ratios, jobs = zip(*sorted(bars, key=lambda bar: bar[2] != "train"), strict=True)
    figure = Figure((7.5, 0.3 * len(bars) + 0.8), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, ratios, color=[COLOURS[job] for job in jobs]), fmt="{:.1f}x", padding=3)
    axes.axvline(1, color="black", linewidth=1, alpha=0.3)
    axes.set(xlabel="Convlet's speed, where the fastest peer's is 1", ylim=(len(bars) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
