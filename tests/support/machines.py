"""The two machines, each with its GNU toolchain and a way to run its programs."""

import platform
from dataclasses import dataclass

import objsmith
from support.tools import need, need_file, run


@dataclass(frozen=True)
class Machine:
    name: str

    @property
    def target(self):
        return getattr(objsmith, self.name.upper())

    @property
    def is_host(self):
        return platform.machine() == self.name

    @property
    def package(self):
        return "g++" if self.is_host else f"g++-{self.name.replace('_', '-')}-linux-gnu"

    @property
    def sysroot(self):
        """The root of this machine's libraries; None for the host."""
        return None if self.is_host else need_file(f"/usr/{self.name}-linux-gnu", self.package)

    def tool(self, name):
        """The path of gcc, g++, as, ld, readelf and so on for this machine."""
        return need(f"{self.name}-linux-gnu-{name}", self.package)

    def run(self, program, *arguments, **options):
        """Run a program, under qemu if need be, and return the finished process."""
        emulator = [] if self.is_host else [need(f"qemu-{self.name}", "qemu-user"), "-L", self.sysroot]
        return run(*emulator, program, *arguments, **options)


X86 = Machine("x86_64")
ARM = Machine("aarch64")
HOST = ARM if ARM.is_host else X86
