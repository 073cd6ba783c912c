"""What a run can tell its model about the images that it learned from."""

from dataclasses import replace

import numpy as np

from convlet.analysis.appearance import fit_appearance
from convlet.analysis.calibration import fit_calibration
from convlet.analysis.exposure import remember, sample_fingerprints
from convlet.layers.initializers import Floats
from convlet.training.job import Job
from convlet.trust import Trust


def first_trust(job: Job) -> Trust:
    """All that needs no weights. An earlier calibration or threshold would not fit the new ones."""
    options, (training, validation), sets = job.options, job.pictured, list(filter(None, job.pictured))
    seen = remember(job.model.trust.seen, "training", sample_fingerprints(training.images))
    if validation is not None:
        chooses = options.keeps_best or options.validation_patience
        seen = remember(seen, "choosing" if chooses else "validation", sample_fingerprints(validation.images))
    if job.model.classes is None:
        return Trust(fit_appearance((images, np.zeros(len(images))) for images, _ in sets), seen=seen)
    return Trust(fit_appearance(sets), seen=seen)


def calibrated(trust: Trust, job: Job, validation_scores: Floats | None) -> Trust:
    """`validation_scores` are those of the network that training returns."""
    if job.validation is None or validation_scores is None or job.model.classes is None:
        return trust
    calibration = fit_calibration(validation_scores, job.validation.targets, job.recipe.class_weights)
    return replace(trust, calibration=calibration)
