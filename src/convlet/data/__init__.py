"""Images and labels: finding, decoding, splitting, checking and preparing them for a network."""

from convlet.data.checking import DataCheck
from convlet.data.conversion import as_datastore
from convlet.data.datastore import ImageDatastore, check_for_training
from convlet.data.loading import load_samples, stream_samples
from convlet.data.pixels import LUMINANCE, fractions
from convlet.data.samples import Samples, check_pixel_range, fingerprints, input_statistics

__all__ = [
    "LUMINANCE",
    "DataCheck",
    "ImageDatastore",
    "Samples",
    "as_datastore",
    "check_for_training",
    "check_pixel_range",
    "fingerprints",
    "fractions",
    "input_statistics",
    "load_samples",
    "stream_samples",
]
