"""Time and memory from 10,000 to 100,000 files, under a memory cap below the size of the decoded images.

    python benchmarks/scale.py FOLDER

The first run fills FOLDER with 64 x 64 colour PNGs; with their cache they take 2 GB. Each command runs
in a new process whose private memory (RLIMIT_DATA) is capped. Linux only. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np

COUNTS, SHAPE, CAP = (10_000, 100_000), (64, 64, 3), 600_000_000
NETWORK = """
import convlet as cl
layers = [
    cl.ImageInput((64, 64, 3)), cl.Convolution2d(4, 8, stride=4), cl.BatchNormalization(), cl.ReLU(),
    cl.FullyConnected(), cl.Softmax(),
]
options = cl.TrainingOptions(max_epochs=1, verbose=False)
"""


def write_images(folder, count):
    """Blocks of random colours, in which the class is the quarter that is brighter."""
    random = np.random.default_rng(count)
    for label in range(4):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for number in range(count // 4):
            blocks = random.integers(0, 128, (4, 4, 3), np.uint8)
            blocks[label] += 127
            png = imagecodecs.png_encode(blocks.repeat(16, axis=0).repeat(16, axis=1), level=1)
            (folder / str(label) / f"{number}.png").write_bytes(png)


def run(folder, *arguments):
    """A command's seconds, its peak private memory in MB, and what it printed."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as printed:
        child = subprocess.Popen(
            [sys.executable, "-m", "convlet", *arguments],
            cwd=folder,
            env={**os.environ, "CONVLET_CACHE": str(folder / "cache")},
            stdout=printed,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
        )
        while child.poll() is None:  # mapped files are left out: the system takes their pages back at will
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(found[1]) * 1024 / 1e6 if found else 0)
            time.sleep(0.01)
        if child.returncode:
            sys.exit(f"convlet {arguments[0]} failed.")
        printed.seek(0)
        return time.perf_counter() - start, peak, printed.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    for count in (1000, *COUNTS):
        if not (folder / str(count)).exists():
            write_images(folder / str(count), count)
    (folder / "network.py").write_text(NETWORK)
    shutil.rmtree(folder / "cache" / "images", ignore_errors=True)
    commands = {
        "train": lambda data: ["train", data, "--network", "network.py", "-o", "model.safetensors"],
        "classify": lambda data: ["classify", "model.safetensors", data, "--csv"],
    }
    met = True
    decoded = ", ".join(f"{count * np.prod(SHAPE) / 1e6:,.0f} MB" for count in COUNTS)
    print(f"Cap: {CAP / 1e6:,.0f} MB. Decoded: {decoded}")
    for name, command in commands.items():
        run(folder, *command("1000"))  # compiles the kernels
        (few, low, _), (many, high, _) = figures = [run(folder, *command(str(count))) for count in COUNTS]
        for count, (seconds, peak, _) in zip(COUNTS, figures, strict=True):
            print(f"{name:9}{count:8,} files{seconds:7.2f} s{peak:6.0f} MB")
        bytes_for_each_file = (high - low) * 1e6 / (COUNTS[1] - COUNTS[0])  # its path and its result
        met &= many < 12 * few and bytes_for_each_file < 1000
    accuracy = json.loads(run(folder, "evaluate", "model.safetensors", "1000", "--json")[2])["accuracy"]
    print(f"Accuracy of the capped run on other images: {accuracy:.1%}")
    return 0 if met and accuracy > 0.95 else 1


if __name__ == "__main__":
    sys.exit(main())
