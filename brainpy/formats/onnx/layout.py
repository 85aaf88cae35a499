"""Where the samples of a dynamic axis lie: sequence after sequence, each padded to the same number of steps."""

from collections.abc import Sequence

from brainpy.formats.onnx.builder import Builder, Operand, Tensor


class Layout:
    """Padding holds arbitrary values, perhaps NaN, so it is always selected away and never multiplied by 0."""

    def __init__(self, g: Builder, batch: Tensor, steps: Tensor, lengths: Tensor) -> None:
        """`batch` and `steps` are vectors of one size each."""
        self.g, self.batch, self.steps, self.lengths = g, batch, steps, lengths
        self.grid = g.join(batch, steps)
        self.sequence = self._for_each_row(g.op("Unsqueeze", count_to(g, batch), [1]))
        self.position = self._for_each_row(count_to(g, steps))
        self.length = self.lengths_in(self)
        self.mask = g.op("Less", self.position, self.length)

    def lengths_in(self, other: "Layout") -> Tensor:
        """For each of these rows, the length of its sequence on another axis."""
        return self.g.op("Gather", other.lengths, self.sequence)

    def rows_in(self, other: "Layout", position: Tensor) -> Tensor:
        """For each of these rows, the row of a step of its sequence on another axis; any row if there is none."""
        g = self.g
        inside = g.op("Max", g.op("Min", position, g.op("Sub", other.steps, 1)), 0)
        return g.op("Add", g.op("Mul", self.sequence, other.steps), inside)

    def take(self, x: Tensor, source: "Layout", position: Tensor) -> Tensor:
        return self.g.op("Gather", x, self.rows_in(source, position), shape=x.shape)

    def adopt(self, x: Tensor, source: "Layout") -> Tensor:
        """A value from an axis whose sequences are equally long, or have one step, which is repeated."""
        if source is self:
            return x
        return self.take(x, source, self.g.op("Min", self.position, self.g.op("Sub", self.lengths_in(source), 1)))

    def select(self, flags: Tensor, x: Tensor, otherwise: Operand) -> Tensor:
        """`x` in the flagged rows."""
        assert x.shape is not None
        column = self.g.reshape(flags, (-1, *[1] * (len(x.shape) - 1)))
        return self.g.op("Where", column, x, otherwise, shape=x.shape)

    def masked(self, x: Tensor, fill: float = 0.0) -> Tensor:
        return self.select(self.mask, x, fill)

    def padded(self, x: Tensor, sample: Sequence[int]) -> Tensor:
        """Rows as `[batch, steps, *sample]`."""
        return self.g.op("Reshape", x, self.g.join(self.grid, sample))

    def filled(self, x: Operand, sample: Sequence[int]) -> Tensor:
        """A value without a dynamic axis in every row."""
        return self.g.op(
            "Expand", x, self.g.join(self.g.op("Mul", self.batch, self.steps), sample), shape=(-1, *sample)
        )

    def _for_each_row(self, x: Tensor) -> Tensor:
        return self.g.reshape(self.g.op("Expand", x, self.grid), (-1,))


class BatchLayout(Layout):
    """One sample for each item of the batch, so no padding."""

    def __init__(self, g: Builder, batch: Tensor) -> None:
        super().__init__(g, batch, g.constant([1]), g.op("Expand", 1, batch))

    def masked(self, x: Tensor, fill: float = 0.0) -> Tensor:
        return x


def count_to(g: Builder, size: Tensor) -> Tensor:
    """0, 1, ... up to a size given as a vector of one."""
    return g.op("Range", 0, g.op("Squeeze", size), 1)
