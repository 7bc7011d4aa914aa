import signal

import pytest

from support.machines import ARM, X86

# A shell's background job starts with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=[X86, ARM], ids=lambda machine: machine.name)
def machine(request):
    return request.param
