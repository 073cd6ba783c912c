"""What cross-validation reports when there is nothing to learn: labels shuffled among 20 specimens."""

import numpy as np

import convlet as cl

SHUFFLES, SPECIMENS, IMAGES = 200, 20, 600
LAYERS = [
    cl.ImageInput((8, 8, 1)),
    cl.Convolution2d(3, 8),
    cl.BatchNormalization(),
    cl.ReLU(),
    cl.FullyConnected(),
    cl.Softmax(),
]
OPTIONS = cl.TrainingOptions(max_epochs=3, mini_batch_size=32, verbose=False, threads=1)


def shuffled_study(random, classes, seed):
    """A specimen's images are much alike, so a leak would show as a high accuracy."""
    groups = np.arange(IMAGES) * SPECIMENS // IMAGES
    labels = random.permutation(np.arange(SPECIMENS) % classes)[groups]
    pixels = random.integers(0, 200, (SPECIMENS, 8, 8, 1))[groups] + random.integers(0, 55, (IMAGES, 8, 8, 1))
    images = cl.ImageDatastore.from_arrays(pixels.astype(np.uint8), labels, groups=groups)
    return cl.cross_validate(images, LAYERS, OPTIONS, seed=seed)["network"]


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for classes in (2, 3):
        studies = [shuffled_study(random, classes, seed) for seed in range(SHUFFLES)]
        accuracies = np.array([study.accuracy for study in studies])
        covered = np.mean(
            [low <= 1 / classes <= high for low, high in (it.accuracy_interval for it in studies)]
        )
        print(
            f"{classes} classes: mean {accuracies.mean():.1%}, from {accuracies.min():.0%} to "
            f"{accuracies.max():.0%}; the interval holds {1 / classes:.1%} in {covered:.1%} of the shuffles"
        )
