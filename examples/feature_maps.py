"""What a convolution sees: three filters slide over a 9, and ReLU keeps the places that match.

python examples/feature_maps.py
"""

import numpy as np

import convlet as cl

DRAWING = [
    ".....",
    ".###.",
    ".#.#.",
    ".###.",
    "...#.",
    "..#..",
    ".#...",
]  # fmt: skip
NINE = np.array([[1 if cell == "#" else -1 for cell in row] for row in DRAWING])
FILTERS = {"Box": cl.filters.BOX, "Vertical": cl.filters.VERTICAL, "Diagonal": cl.filters.DIAGONAL}


def main(image=NINE):
    maps = cl.feature_maps(image, list(FILTERS.values()), average=True, relu=True)
    for position, name in enumerate(FILTERS):
        print(f"{name} filter (1 is a perfect match):\n{maps[:, :, position].round(2)}\n")
    return maps


if __name__ == "__main__":
    main()
