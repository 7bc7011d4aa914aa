"""Call the linker on behalf of `load`."""

from objsmith.driver.guessing import target_of
from objsmith.driver.hints import reword
from objsmith.elf.objectfile import ObjectFile
from objsmith.elf.read import read_elf
from objsmith.errors import Diagnostic, LinkError, LoadError, UsageError
from objsmith.linker.api import link_image
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.loader.explain import UNDEFINED_HINT
from objsmith.loader.linux.objects import is_object
from objsmith.loader.machines import host_machine
from objsmith.loader.part import File


def link(options: LinkOptions) -> bytearray:
    """Return what the linker makes for this machine, or raise its error in the terms of `load`."""
    try:
        linked = link_image(options.replace(output="", target=host_machine().target))
    except LinkError as error:
        if any(diagnostic.code == "undefined-symbol" for diagnostic in error.diagnostics):
            raise LoadError(*map(_advise, error.diagnostics)) from None
        raise
    return bytearray(linked.to_bytes())


def as_one_object(files: list[File], label: str) -> tuple[list[Input], memoryview, ObjectFile]:
    """Return the linker's inputs, and one object of all that they give, in which nothing is left to choose."""
    if not files:
        raise UsageError(Diagnostic(label, "there is no object to load", "open a shared library with ctypes.CDLL"))
    inputs = [Input(file.label, data=None if file.is_path else bytes(file.contents() or b"")) for file in files]
    target, host = target_of(tuple(inputs)), host_machine().target
    if target.name != host.name:
        what = f"the code is for {target.name}, but this process runs on {host.name}"
        raise LoadError(Diagnostic(label, what, f"write it for {host.name}, or link() it and run it under an emulator"))
    if len(files) == 1 and (data := files[0].contents()) and is_object(bytes(data[:64])):
        return inputs, memoryview(bytearray(data)), read_elf(bytes(data), label, host.field_sizes)
    data = memoryview(link(LinkOptions(tuple(inputs), kind="relocatable", define_common=True)))
    return inputs, data, read_elf(bytes(data), label)


def _advise(diagnostic: Diagnostic) -> Diagnostic:
    is_vague = diagnostic.code == "undefined-symbol" and not diagnostic.values["has_guess"]
    return reword(diagnostic._replace(hint=UNDEFINED_HINT) if is_vague else diagnostic)
