"""Ready-made data sets. Each function gives (train, test) datastores."""

from convlet.datasets.published import cifar10, fashion_mnist, mnist
from convlet.datasets.synthetic import digits

__all__ = ["cifar10", "digits", "fashion_mnist", "mnist"]
