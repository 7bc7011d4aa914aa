"""x86-64 under Windows: the same machine, with COFF's relocations and Microsoft's calling convention."""

from objsmith.coff.constants import IMAGE_FILE_MACHINE_AMD64
from objsmith.frozen import replace
from objsmith.targets.model import WINDOWS, Convention
from objsmith.targets.windows_x86_64.references import REFERENCES
from objsmith.targets.windows_x86_64.relocations import STORED_BIAS, R
from objsmith.targets.x86_64 import X86_64

_CALLEE_SAVED = "rbx rbp rsi rdi r12 r13 r14 r15 xmm6 xmm7 xmm8 xmm9 xmm10 xmm11 xmm12 xmm13 xmm14 xmm15"

WINDOWS_X86_64 = replace(
    X86_64,
    name="windows_x86_64",
    platform=WINDOWS,
    convention=Convention(X86_64.unwinding.numbers(_CALLEE_SAVED), home_space=32),
    machine=IMAGE_FILE_MACHINE_AMD64,
    relocations=tuple(R.values()),
    stored_bias=dict(enumerate(STORED_BIAS)),
    references=REFERENCES,
    unwinding=replace(X86_64.unwinding, pointer_type=R["REL32"], absolute_types={4: R["SECREL"], 8: R["ADDR64"]}),
    feature_property=None,
    features={},
    linking=None,
)
