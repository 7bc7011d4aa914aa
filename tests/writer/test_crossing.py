"""Unwinders cross our frames, which keep no frame pointer."""

from objsmith import ObjectWriter, Ref, cfi
from support.objects import LINKERS, link_with
from support.tools import run

# `outer` calls `inner`, which calls its argument. Both save and then spoil a register that callers keep.
FRAMES = {
    "x86_64": {
        "code": "53 4883ec20 31db {call} 4883c420 5b c3",
        "direct": ("e800000000", 8),
        "indirect": "ffd7 0f1f00",
        "unwind": [
            (1, cfi.def_cfa_offset(16)),
            (1, cfi.offset("rbx", -16)),
            (5, cfi.def_cfa_offset(48)),
            (16, cfi.def_cfa_offset(16)),
            (17, cfi.def_cfa_offset(8)),
        ],
        # After the call: note the exception, and go on unwinding.
        "landing": ("4889c3 e800000000 4889df e800000000", 4, 12),
    },
    "aarch64": {
        "code": "f37bbda9 130080d2 {call} f37bc3a8 c0035fd6",
        "direct": ("00000094", 8),
        "indirect": "00003fd6",
        "unwind": [
            (4, cfi.def_cfa_offset(48)),
            (4, cfi.offset("x19", -48)),
            (4, cfi.offset("x30", -40)),
            (16, cfi.def_cfa_offset(0)),
        ],
        "landing": ("f30300aa 00000094 e00313aa 00000094", 4, 12),
    },
}

MAIN = r"""
#include <cstdio>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <unistd.h>
extern "C" void outer(void (*)());
extern "C" void cleaned() { puts("landing pad"); }
struct Guard { const char *name; ~Guard() { puts(name); } };
extern "C" void walk() {
  void *frames[16];
  for (int i = 0, n = backtrace(frames, 16); i < n && i < 4; i++) {
    Dl_info info;
    puts(dladdr(frames[i], &info) && info.dli_sname ? info.dli_sname : "?");
  }
}
static void *cancelled(void *) {
  Guard guard{"thread's destructor"};
  outer([] { pthread_cancel(pthread_self()); for (;;) pause(); });
  return nullptr;
}
int main(int count, char **) {
  outer(walk);
  int kept = getpid();
  try {
    Guard guard{"outer destructor"};
    outer([] { Guard guard{"inner destructor"}; throw 7; });
  } catch (int thrown) {
    printf("caught %d %d\n", thrown, kept == getpid());
  }
  pthread_t thread;
  void *result;
  pthread_create(&thread, nullptr, cancelled, nullptr);
  pthread_join(thread, &result);
  return result != PTHREAD_CANCELED;
}
"""
OUTPUT = [
    *("walk", "inner", "outer", "main"),
    *("inner destructor", "landing pad", "outer destructor", "caught 7 1"),
    *("landing pad", "thread's destructor"),
]


def frames(machine):
    obj, shape = ObjectWriter(machine.target), FRAMES[machine.name]
    obj.function("inner", bytes.fromhex(shape["code"].format(call=shape["indirect"])), unwind=shape["unwind"])
    (call, field), (landing, first, second) = shape["direct"], shape["landing"]
    body = bytes.fromhex(shape["code"].format(call=call))
    *prologue, last = shape["unwind"][:4]
    # Call sites as (start, size, landing pad, action): the body's pad catches nothing.
    sites = [0, len(body), len(body), 0, len(body), len(bytes.fromhex(landing)), 0, 0]
    table = obj.rodata(None, bytes([0xFF, 0xFF, 1, len(sites), *sites]), section=".gcc_except_table")
    obj.function(
        "outer",
        body + bytes.fromhex(landing),
        refs=[
            (field, Ref.CALL, "inner"),
            (len(body) + first, Ref.CALL, "cleaned"),
            (len(body) + second, Ref.CALL, "_Unwind_Resume"),
        ],
        unwind=[*prologue, (last[0], cfi.remember_state()), *shape["unwind"][3:], (len(body), cfi.restore_state())],
        personality="__gxx_personality_v0",
        lsda=table,
    )
    return obj


def test_backtrace_exception_and_cancellation(machine, tmp_path):
    frames(machine).write(tmp_path / "frames.o")
    run(machine.tool("g++"), "-O2", "-c", "-xc++", "-", "-o", tmp_path / "main.o", input=MAIN)
    library = link_with(machine, "bfd", tmp_path / "frames.so", "-shared", tmp_path / "frames.o", compiler="g++")
    for linker, ours in [*((linker, tmp_path / "frames.o") for linker in LINKERS), ("bfd", library)]:
        program = link_with(machine, linker, tmp_path / "a", "-rdynamic", tmp_path / "main.o", ours, compiler="g++")
        assert machine.run(program).stdout.splitlines() == OUTPUT, linker
