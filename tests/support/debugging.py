"""A gdb session on either machine."""

import subprocess
import tempfile
import time
from pathlib import Path

from support.tools import need, run


def debug(machine, command, *, before, after, cwd=None):
    """Give gdb the commands `before`, start the program, give it those `after`, and return what it printed."""

    def session(*start):
        options = [word for line in (*before, *start, *after) for word in ("-ex", line)]
        gdb = [need("gdb-multiarch", "gdb-multiarch"), "-nx", "-batch", "-iex", "set debuginfod enabled off"]
        return run(*gdb, *options, "--args", *command, cwd=cwd, stdin=subprocess.DEVNULL).stdout

    if machine.is_host:
        return session("run")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as sockets:
        socket = Path(sockets) / "gdb"
        emulator = [need(f"qemu-{machine.name}", "qemu-user"), "-L", machine.sysroot, "-g", socket]
        qemu = subprocess.Popen([*emulator, *command], cwd=cwd)
        try:
            while not socket.exists() and qemu.poll() is None:
                time.sleep(0.01)
            return session(f"set sysroot {machine.sysroot}", f"target remote {socket}", "continue")
        finally:
            qemu.kill()
            qemu.wait()
