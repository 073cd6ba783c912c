"""TensorFlow's "Deep MNIST" tutorial: two 5 x 5 convolutions, a wide dense layer, dropout and Adam.

    python examples/deep_mnist.py [FOLDER]

FOLDER holds MNIST's four idx files. Without it, they are downloaded. 20,000 steps reach about 99.2%.
"""

import sys

import convlet as cl


def main(train, test, steps=2000, seed=0):
    options = cl.TrainingOptions(
        "adam",
        initial_learn_rate=1e-4,
        l2_regularization=0,
        mini_batch_size=50,
        max_iterations=steps,
        verbose_frequency=100,
        seed=seed,
    )
    net = cl.train_network(train, cl.architectures.deep_mnist(), options)
    evaluation = net.evaluate(test)  # in batches, so all 10,000 images fit in memory
    print(evaluation)
    return evaluation


if __name__ == "__main__":
    main(*cl.datasets.mnist(*sys.argv[1:2]))
