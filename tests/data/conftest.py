import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def write(tmp_path):
    """Save pixels, or raw bytes, under a relative name. By default, each file gets its own random picture."""
    random = np.random.default_rng(0)

    def write(name, content=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            pixels = random.integers(0, 256, (6, 8), np.uint8) if content is None else content
            (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
        return path

    return write
