"""What a default MNIST model flags as unlike its training data, and how well its confidence is calibrated.

    python benchmarks/trust.py MNIST

MNIST holds the four idx files. It needs the `onnx` extra, and exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import convlet as cl


def calibration_error(confidences, right):
    """The mean gap between confidence and accuracy, over ten equal bins."""
    gaps = (np.array(confidences) - right)[np.argsort(confidences)]
    return np.mean([abs(part.mean()) for part in np.array_split(gaps, 10)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mnist", type=Path)
    training, test = cl.datasets.mnist(parser.parse_args().mnist)
    net = cl.train_network(training, options=cl.TrainingOptions(verbose=False))
    with tempfile.TemporaryDirectory() as folder:
        net.export_onnx(Path(folder, "net.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "net.onnx"))

    digits, random = np.round(test.read_all()[0] * 255).astype(np.uint8), np.random.default_rng(0)
    cases = {  # each with the least and the most that may be flagged
        "Test digits": (digits, 0, 0.05),
        "Inverted digits": (255 - digits, 0.95, 1),
        "Uniform noise": (random.integers(0, 256, digits.shape, np.uint8), 0.95, 1),
        "Digits with shuffled pixels": (random.permuted(digits.reshape(-1, 784), axis=1), 0.95, 1),
        "A black frame": (0 * digits[:1], 1, 1),
        "Digits upside down": (digits[:, ::-1], 0, 1),
    }
    met = True
    for name, (images, least, most) in cases.items():
        flagged = np.mean([row.status != "ok" for row in net.results(images)])
        [statuses] = session.run(["status"], {"images": images.reshape(-1, 28, 28, 1)})
        exported = np.mean(statuses != "ok")
        print(f"{name:28}{flagged:8.2%} flagged{exported:8.2%} in ONNX Runtime")
        met &= least <= flagged <= most and least <= exported <= most
    rows, right = net.results(test), net.evaluate(test).correct
    plain = calibration_error([row.scores.max() for row in rows], right)
    calibrated = calibration_error([row.confidence for row in rows], right)
    print(f"Accuracy {right.mean():.2%}; calibration error {plain:.2%} plain, {calibrated:.2%} calibrated")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
