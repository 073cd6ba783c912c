"""MATLAB's digit arrays, inverted to dark on light, with an average pool before the dense layer.

    python examples/digits_from_arrays.py [FOLDER]

FOLDER holds MATLAB's DigitsDataTrain.mat and DigitsDataTest.mat, which need `pip install mat-io`.
Without it, synthetic digits are drawn.
"""

import sys

import numpy as np

import convlet as cl

*features, dense, softmax, output = cl.architectures.digits()
layers = [*features, cl.AveragePooling2d(7), dense, softmax, output]


def read_mat(folder, part):
    from matio import load_from_mat

    variables = load_from_mat(f"{folder}/DigitsData{part}.mat")
    images = variables[f"X{part}"].transpose(3, 0, 1, 2)  # MATLAB counts images along the last axis
    return images, np.asarray(variables[f"labels{part}"]).ravel()


def main(train, test, epochs=20, seed=0):
    (X_train, y_train), (X_test, y_test) = train, test
    options = cl.TrainingOptions("sgdm", initial_learn_rate=0.1, max_epochs=epochs, seed=seed)
    net = cl.train_network((1 - X_train, y_train), layers, options)
    evaluation = net.evaluate((1 - X_test, y_test))
    print(evaluation)
    return evaluation


if __name__ == "__main__":
    if sys.argv[1:]:
        main(read_mat(sys.argv[1], "Train"), read_mat(sys.argv[1], "Test"))
    else:
        main(*(part.read_all() for part in cl.datasets.digits()))
