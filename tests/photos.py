"""Pictures like those that a phone takes of a digit on paper."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

STROKES = {
    1: [[(0.5, 0), (0.47, 1)]],
    4: [[(0.62, 0), (0.1, 0.66), (0.88, 0.66)], [(0.64, 0), (0.64, 1)]],
    7: [[(0.12, 0), (0.85, 0), (0.38, 1)]],
    0: [[(0.5 + 0.33 * np.sin(turn), 0.5 + 0.5 * np.cos(turn)) for turn in np.linspace(0, 2 * np.pi, 40)]],
}


def written(digit, side=400, pen=6):
    """How much ink lies at each pixel of a square."""
    ink = Image.new("L", (side + 2 * pen, side + 2 * pen))
    for stroke in STROKES[digit]:
        ImageDraw.Draw(ink).line([(pen + x * side, pen + y * side) for x, y in stroke], 255, pen, "curve")
    return ink


def photographed(ink, seed=0, size=(1200, 900), table=True):
    """Blue ink off the centre of a sheet, with a table's edge, a shadow, a speck and noise."""
    random, (width, height) = np.random.default_rng(seed), size
    sheet = Image.new("L", size)
    corner = [
        (whole - part) // 2 + random.integers(-80, 80) for whole, part in zip(size, ink.size, strict=True)
    ]
    sheet.paste(ink, corner)
    ImageDraw.Draw(sheet).circle((width * 0.17, height * 0.2), 4, 255)
    cover = np.asarray(sheet.filter(ImageFilter.BoxBlur(1)))[:, :, None] / np.float32(255)
    scene = (1 - cover) * np.float32([0.9, 0.88, 0.82]) + cover * np.float32([0.12, 0.15, 0.4])
    y, x = np.ogrid[:height, :width]
    if table:
        scene[x + 0.08 * y < 0.09 * width] = 0.3, 0.2, 0.1
    shadow = 1 - 0.4 / (1 + np.exp((random.uniform(0.4, 1.2) * width - x - 0.5 * y) / 30))
    noise = 0.02 * random.standard_normal((height, width), np.float32)
    return Image.fromarray(
        (255 * (scene * shadow[:, :, None] + noise[:, :, None]).clip(0, 1)).astype(np.uint8)
    )
