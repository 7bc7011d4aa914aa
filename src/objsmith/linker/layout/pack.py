"""Give each input section its offset within its output section."""

from objsmith.columns.arrays import Ints
from objsmith.linker.model.layout import Outputs
from objsmith.linker.model.tables import Table
from objsmith.linking.packing import pack_runs


class Packed(Table):
    """The input sections' places within their outputs."""

    offset: Ints  # in step with `Outputs.members`
    size: list[int]  # by output
    padding: list[int]  # by output: how much of its size follows its last member


def pack(outputs: Outputs, size_of_section: Ints, gaps: tuple[Ints, Ints] | None) -> Packed:
    """Lay out each output's members. `gaps` are positions in `Outputs.members`, and the room after each."""
    size = size_of_section.take(outputs.members)
    if gaps:
        size[gaps[0]] += gaps[1]
    offset, totals = pack_runs(size, outputs.align, outputs.bounds)
    last = outputs.bounds[1:] - 1
    return Packed(offset, totals.tolist(), (size[last] - size_of_section[outputs.members[last]]).tolist())
