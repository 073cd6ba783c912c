"""A task and a network small enough to train in a few milliseconds, shared so that kernels compile once."""

import numpy as np
from PIL import Image

import convlet as cl

LAYERS = [
    cl.ImageInput((8, 8, 1)),
    cl.Convolution2d(3, 4, padding="same"),
    cl.Dropout(0.2),
    cl.BatchNormalization(),
    cl.ReLU(),
    cl.MaxPooling2d(2, stride=2),
    cl.FullyConnected(),
    cl.Softmax(),
]
REGRESSION = [*LAYERS[:-1], cl.Regression()]


def bars(count, seed=0, classes=("a", "b", "c"), noise=120):
    """Noisy 8 x 8 images in which the class is the height of a bright bar."""
    numbers = np.arange(count) % len(classes)
    images = np.random.default_rng(seed).integers(0, noise, (count, 8, 8, 1), np.uint8)
    images[np.arange(count), 1 + 2 * numbers] += 255 - noise
    return images, np.array(classes)[numbers]


def train(data=None, layers=LAYERS, solver=None, **options):
    options = {"max_epochs": 2, "mini_batch_size": 8, "verbose": False, **options}
    return cl.train_network(bars(60) if data is None else data, layers, cl.TrainingOptions(solver, **options))


def same_weights(first, second):
    return all(np.array_equal(array, second.weights[key]) for key, array in first.weights.items())


def write_folders(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / str(label) / f"{number:03}.png")
    return folder
