"""A program can tell a link's faults apart by their codes and values, without reading their English."""

import pytest

from objsmith import LinkError, UsageError
from objsmith.linker.api import link_image
from objsmith.linker.model.options import Input, LinkOptions


@pytest.mark.parametrize(
    ("body", "options", "code", "values"),
    [
        ("call absent", {}, "undefined-symbol", {"symbol": b"absent", "has_guess": False}),
        ("call _stark", {}, "undefined-symbol", {"symbol": b"_stark", "has_guess": True}),
        ("", {"entry": "absent"}, "undefined-entry", {"symbol": b"absent"}),
        ("", {"required": ("absent",)}, "undefined-required", {"symbol": b"absent"}),
        ("", {"inputs": (Input("start.o"),) * 2}, "duplicate-symbol", {"symbol": b"_start"}),
        ("mov $_start, %eax", {"kind": "pie"}, "needs-fixed-address", {"relocation": "R_X86_64_32"}),
        ("lea _start(%rip), %rax", {"kind": "shared"}, "preemptible-symbol", {"is_shared": True}),
        (".byte _start + 1", {"image_base": 1 << 32}, "relocation-out-of-range", {"relocation": "R_X86_64_8"}),
        ("", {"image_base": 0x10001}, "misaligned-address", {}),
        (".data; .byte 1", {"section_starts": {".text": 0x900000, ".data": 0x900000}}, "overlap", {}),
        ('.section both,"awx"; .byte 1', {}, "writable-code", {}),
        ('.section .ctors,"aw"; .quad _start, 0', {}, "mixed-ctors", {}),
        ("", {"features": ("bti",)}, "unknown-feature", {}),
    ],
)
def test_code_and_values(x86, body, options, code, values):
    x86.start(body)
    with pytest.raises((LinkError, UsageError)) as caught:
        link_image(LinkOptions(**{"inputs": (Input("start.o"),), **options}))
    (diagnostic,) = caught.value.diagnostics
    assert diagnostic.code == code and values.items() <= diagnostic.values.items()
