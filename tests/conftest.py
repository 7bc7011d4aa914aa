import pytest

from support.machines import ARM, X86


@pytest.fixture(params=[X86, ARM], ids=lambda machine: machine.name)
def machine(request):
    return request.param
