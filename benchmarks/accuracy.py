"""The accuracy of the four tutorials in examples/, each beside its target.

    python benchmarks/accuracy.py DATA [--long]

DATA holds matlab-digits/ (DigitDataset.zip, DigitsDataTrain.mat, DigitsDataTest.mat) and mnist/.
It needs the `test` extra, and exits with 1 if a target is missed.
"""

import argparse
import contextlib
import io
import runpy
import statistics
import sys
from pathlib import Path

import numpy as np
from scipy.signal import correlate2d

import convlet as cl

EXAMPLES = Path(__file__).parent.parent / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def digits_from_folders(data):
    images, main = (
        cl.ImageDatastore(data / "matlab-digits/DigitDataset.zip"),
        example("digits_from_folders")["main"],
    )
    nets = [main(*images.split_each_label(0.7, seed=seed), seed=seed) for seed in range(5)]
    accuracies = [net.history.final_validation_accuracy for net in nets]
    iterations, learnables = len(nets[0].history), cl.analyze_network(nets[0]).total_learnables
    median = statistics.median(accuracies)
    return (iterations, learnables) == (216, 21_690) and median >= 0.983, (
        f"{iterations} iterations (216), {learnables:,} learnables (21,690), median {median:.2%} (98.3%) "
        f"of {', '.join(f'{accuracy:.2%}' for accuracy in accuracies)}"
    )


def feature_maps(data):
    names = example("feature_maps")
    sums = [correlate2d(names["NINE"], cells, "valid") for cells in names["FILTERS"].values()]
    difference = abs(names["main"]() - np.maximum(np.dstack(sums) / 9, 0)).max()
    return difference < 1e-6, f"largest difference from SciPy {difference:.1e} (1e-6)"


def digits_from_arrays(data):
    names = example("digits_from_arrays")
    accuracy = names["main"](
        *(names["read_mat"](data / "matlab-digits", part) for part in ("Train", "Test"))
    ).accuracy
    return accuracy >= 0.98, f"{accuracy:.2%} (98%)"


def deep_mnist(data, steps=2000, target=0.97):
    accuracy = example("deep_mnist")["main"](*cl.datasets.mnist(data / "mnist"), steps).accuracy
    return accuracy >= target, f"{accuracy:.2%} ({target:.0%}) after {steps:,} steps"


def deep_mnist_long(data):
    return deep_mnist(data, 20_000, 0.99)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--long", action="store_true", help="also train Deep MNIST for 20,000 steps")
    arguments = parser.parse_args()
    tutorials = [digits_from_folders, feature_maps, digits_from_arrays, deep_mnist]
    results = []
    for tutorial in [*tutorials, deep_mnist_long] if arguments.long else tutorials:
        with contextlib.redirect_stdout(io.StringIO()):
            met, figures = tutorial(arguments.data)
        print(f"{'met   ' if met else 'MISSED'} {tutorial.__name__}: {figures}", flush=True)
        results.append(met)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
