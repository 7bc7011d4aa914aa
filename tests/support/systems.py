"""The glibc systems that .ci/setup-glibc.sh installs, and running programs on them."""

from support.tools import CONDA_TOOLS, need, need_file, run

RELEASES = ("2.17", "2.28", "2.34", "2.39")
SYSTEMS = CONDA_TOOLS / "glibc"


def system_root(machine, release):
    """Return the root folder of one system."""
    return need_file(SYSTEMS / f"{machine.name}-{release}", f"the glibc systems: .ci/setup-glibc.sh {SYSTEMS}")


def run_on(machine, release, program, *arguments, **options):
    """Run a program with that system's dynamic linker and libraries, and those in the current folder."""
    root = system_root(machine, release)
    emulator = need(f"qemu-{machine.name}", "qemu-user")
    return run(emulator, "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib64:.", program, *arguments, **options)


def aarch64_python():
    """Return the path of conda-forge's Python for AArch64, which needs only glibc 2.17."""
    return need_file(CONDA_TOOLS / "python-aarch64/bin/python3.13", "conda-forge's python=3.13 for linux-aarch64")
