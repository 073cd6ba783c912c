"""Which images a network has met before, so that a score on them is not taken for a test."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from convlet.data.pixels import Pixels
from convlet.data.samples import fingerprints
from convlet.trust import Fingerprints, Use

MOST_REMEMBERED = 4096  # images for each use, which keeps a model file small

_NOTES: dict[Use, str] = {
    "training": "used to train the network, so its score on them is too good",
    "choosing": "used to choose the network or its threshold, so its score on them is optimistic",
    "validation": "validation data during training; if they guided your settings, test on others",
}


def remember(seen: Mapping[Use, Fingerprints], use: Use, new: Fingerprints) -> dict[Use, Fingerprints]:
    """Add to what was seen. Too many are thinned evenly, which is at random, since they are hashes."""
    both = np.sort(np.concatenate([seen[use], new]) if use in seen else new)
    both = both[np.append(True, both[1:] != both[:-1])]
    return {**seen, use: both[_spread(len(both))]}


def sample_fingerprints(images: Pixels) -> Fingerprints:
    """Of all the images, or of as many as are remembered, spread evenly among them."""
    return fingerprints(images, _spread(len(images)))


def count_seen(seen: Mapping[Use, Fingerprints], found: Fingerprints) -> Counter[Use]:
    """How many of these images had each use. One that had several counts under the gravest."""
    counts, remaining = Counter[Use](), found.tolist()
    for use in filter(seen.__contains__, get_args(Use)):
        known = set(seen[use].tolist())
        fresh = [number for number in remaining if number not in known]
        counts[use], remaining = len(remaining) - len(fresh), fresh
    return +counts


def exposure_notes(counts: Mapping[Use, int], total: int) -> list[str]:
    return [
        f"{'All' if count == total else f'At least {count:,}'} of these {total:,} images "
        f"{'was' if count == 1 else 'were'} {_NOTES[use]}."
        for use, count in counts.items()
    ]


def _spread(count: int) -> NDArray[np.int64]:
    kept = min(count, MOST_REMEMBERED)
    return np.arange(kept) * count // max(kept, 1)
