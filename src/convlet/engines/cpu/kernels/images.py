"""Brings the caller's images into the network."""

from dataclasses import dataclass

from convlet.engines.cpu.jit.emitter import current
from convlet.engines.cpu.jit.indices import Int, loop, pieces, share
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Vector
from convlet.engines.cpu.kernels.base import Buffer, Kernel, Setting
from convlet.engines.cpu.kernels.tensor import At, Expression, Tensor
from convlet.layers.geometry import Shape

_FULL_SCALE = {"i8": 255, "i16": 65535}


@dataclass(frozen=True)
class Rows:
    """The caller's array with one row for each image, and the order to take them in, if not their own."""

    buffer: Buffer
    order: Buffer | None = None

    def number(self, image: Int) -> Int:
        return self.order.pointer[image] if self.order else image


@dataclass(frozen=True)
class Pixels(Expression):
    """(pixel / full scale * pixel_scale - centre) * inverse_spread.

    `centre` and `inverse_spread` are [width * channels], or one such row for each y.
    """

    shape: Shape
    images: Rows
    pixel_scale: float
    centre: Buffer
    inverse_spread: Buffer
    per_element: bool

    def value(self, at: At) -> Vector:
        raise NotImplementedError("a vector of channels could reach past the caller's array: use ReadImages")

    def along_row(self, image: Int, y: Int, offset: Int, lanes: int) -> Vector:
        row, buffer = y * self.shape.width * self.shape.channels, self.images.buffer
        value = (buffer.pointer + (self.images.number(image) * self.shape.size + row + offset)).load(lanes)
        value = value.to("float")
        if buffer.kind in _FULL_SCALE:
            value /= _FULL_SCALE[buffer.kind]  # not times its inverse: every format must round alike
        place = row * self.per_element + offset
        centre, inverse = ((each.pointer + place).load(lanes) for each in (self.centre, self.inverse_spread))
        return (value * self.pixel_scale - centre) * inverse


@dataclass(frozen=True)
class ReadImages(Kernel):
    """Vectors run along whole rows here, since images have few channels. `target` has no gaps in a row."""

    target: Tensor
    pixels: Pixels
    bands: Setting

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.target.buffer,)

    def parts(self, images: int) -> int:
        return self.bands.value

    def emit(self, work: Work) -> None:
        height, width, channels = self.target.shape
        self.target.fill_border(work)
        for image in loop(work.images):
            for y in loop(*share(work.part, self.bands.index, height)):
                for offset, lanes in pieces(width * channels, current().target.lanes):
                    (self.target.pointer(image, y) + offset).store(
                        self.pixels.along_row(image, y, offset, lanes)
                    )
