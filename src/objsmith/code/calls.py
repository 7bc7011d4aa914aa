"""Find calls that break the calling convention. The callee may then crash, far from the cause."""

from objsmith.code.forms import CALLS, RETURNS
from objsmith.code.inference import Inference
from objsmith.code.paths import Fault
from objsmith.columns.arrays import NONE


def bad_calls(inference: Inference) -> list[Fault]:
    """Return the steps that call with a misaligned stack, or without room for the callee."""
    graph, frames = inference.graph, inference.frames
    # Only a function that returns shows that a call entered it, and so how its stack was aligned.
    if inference.fault or not any(graph.traits[node] & RETURNS for node in frames):
        return []
    forms, faults = graph.interpreter.forms, []
    alignment, home = forms.machine.call_alignment, forms.target.convention.home_space if forms.target.convention else 0
    for node in sorted(node for node, frame in frames.items() if graph.traits[node] & CALLS and frame.depth != NONE):
        frame = frames[node]
        if frame.depth % alignment:
            faults.append(
                Fault(node, f"the stack pointer is {-frame.depth % alignment} bytes off a multiple of {alignment}")
            )
        elif (room := min(frame.saved.values(), default=0) - frame.values[forms.machine.stack_pointer]) in range(home):
            faults.append(
                Fault(node, f"the callee may overwrite {home} bytes above the stack pointer, and {room} are free")
            )
    return faults
