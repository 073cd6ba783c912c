"""MATLAB's first digit tutorial: a folder of pictures, three convolutions, four epochs.

    python examples/digits_from_folders.py [FOLDER]

FOLDER has a subfolder for each digit, like MATLAB's DigitDataset. Without it, synthetic digits are drawn.
"""

import sys

import convlet as cl

layers = [
    cl.ImageInput((28, 28, 1)),
    cl.Convolution2d(3, 8, padding="same"), cl.BatchNormalization(), cl.ReLU(), cl.MaxPooling2d(2, stride=2),
    cl.Convolution2d(3, 16, padding="same"), cl.BatchNormalization(), cl.ReLU(), cl.MaxPooling2d(2, stride=2),
    cl.Convolution2d(3, 32, padding="same"), cl.BatchNormalization(), cl.ReLU(),
    cl.FullyConnected(10), cl.Softmax(), cl.Classification(),
]  # fmt: skip


def main(train, test, epochs=4, seed=0):
    print(train.count_each_label())
    options = cl.TrainingOptions(
        "sgdm",
        initial_learn_rate=0.01,
        max_epochs=epochs,
        validation_data=test,
        validation_frequency=30,
        verbose=False,
        plots="training-progress",
        seed=seed,
    )
    net = cl.train_network(train, layers, options)
    print(net.evaluate(test))
    return net


if __name__ == "__main__":
    parts = cl.ImageDatastore(sys.argv[1]).split_each_label(0.7) if sys.argv[1:] else cl.datasets.digits()
    main(*parts).save("digits.safetensors")
