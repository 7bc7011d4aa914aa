"""Native code that a module gets in place of the C library's functions for registering destructors.

It cannot be Python: a thread may be unable to get the interpreter's lock, and may end after Python has.
Each stand-in is an object that defines the function, and imports the rest under `PREFIX`.
"""

from functools import cache

from objsmith.binary import decode_name
from objsmith.loader.machines import host_machine
from objsmith.targets.references import Ref
from objsmith.writer.code import Code
from objsmith.writer.objects import ObjectWriter

PREFIX = "objsmith."  # so that no name of the module's can replace an import

# `save` and `restore` keep three arguments. `first`, `second` and `third` load one from the GOT.
_CODE_OF_ARCHITECTURE = {
    "x86_64": {
        "save": "57 56 52",  # push %rdi; push %rsi; push %rdx
        "restore": "5a 5e 5f",
        "first": "488b3d00000000",
        "second": "488b3500000000",
        "third": "488b1500000000",
        "first = 16": "bf10000000",
        "result == 0": "4885c0",
        "result == *second": "483b06",
        "*second == 0": "48833e00",
        # mov 16(%rsp), %rcx; mov %rcx, (%rax); mov 8(%rsp), %rcx; mov %rcx, 8(%rax); mov %rax, 8(%rsp)
        "pack": "488b4c2410 488908 488b4c2408 48894808 4889442408",
        "if so": "0f8400000000",
        "call": "e800000000",
        "jump": "e900000000",
    },
    "aarch64": {
        "save": "fd7bbda9 e00701a9 e21300f9",  # stp x29, x30, [sp, #-48]!; stp x0, x1, [sp, #16]; str x2, [sp, #32]
        "restore": "e00741a9 e21340f9 fd7bc3a8",
        "first": "00000090 000040f9",
        "second": "01000090 210040f9",
        "third": "02000090 420040f9",
        "first = 16": "000280d2",
        "result == 0": "1f0000f1",
        "result == *second": "210040f9 1f0001eb",
        "*second == 0": "210040f9 3f0000f1",
        "pack": "e10b41a9 010800a9 e00f00f9",  # ldp x1, x2, [sp, #16]; stp x1, x2, [x0]; str x0, [sp, #24]
        "if so": "00000054",
        "call": "00000094",
        "jump": "00000014",
    },
}


class _Routine:
    """Code that is written in the words of the table above."""

    def __init__(self) -> None:
        target = host_machine().target
        self.code, self._words = Code(target), _CODE_OF_ARCHITECTURE[target.architecture]

    def do(self, *words: str, **arguments: str) -> None:
        for word in words:
            self.code.emit(self._words[word])
        for position, symbol in arguments.items():
            self.code.emit(self._words[position], Ref.GOT, PREFIX + symbol)

    def call(self, function: str, **arguments: str) -> None:
        self.do(**arguments)
        self.code.emit(self._words["call"], Ref.CALL, PREFIX + function)

    def tail_call(self, function: str, **arguments: str) -> None:
        self.do("restore", **arguments)
        self.code.emit(self._words["jump"], Ref.CALL, PREFIX + function)

    def branch_if(self, condition: str, label: str) -> None:
        self.do(condition)
        self.code.jump(self._words["if so"], label)


@cache
def thread_atexit(name: bytes) -> bytes:
    """Return the stand-in for `__cxa_thread_atexit`. It counts the destructors that threads owe, in a semaphore.

    if (pthread_self() == *main_thread) return on_main_thread(destructor, object);
    sem_post(owed);
    thread_atexit(sem_trywait, owed, sem_trywait);  // the latest runs first, so this follows the destructor
    return thread_atexit(destructor, object, sem_trywait);  // the last argument says whose it is: the C library's
    """
    obj, routine = ObjectWriter(host_machine().target), _Routine()
    routine.do("save")
    routine.call("pthread_self")
    routine.do(second="main_thread")
    routine.branch_if("result == *second", "main")
    routine.call("sem_post", first="owed")
    routine.call("thread_atexit", first="sem_trywait", second="owed", third="sem_trywait")
    routine.tail_call("thread_atexit", third="sem_trywait")
    routine.code.label("main")
    routine.tail_call("on_main_thread")
    obj.function(decode_name(name), routine.code, visibility="hidden")
    return obj.to_bytes()


@cache
def atexit() -> bytes:
    """Return the stand-in for `__cxa_atexit`. Its handlers can be cancelled, which the C library's cannot.

    void run(struct pair *pair) { if (!*is_cancelled) pair->handler(pair->argument); free(pair); }
    return __cxa_atexit(run, new pair{handler, argument}, module);
    """
    machine = host_machine()
    obj, run, register = ObjectWriter(machine.target), _Routine(), _Routine()
    run.do("save", second="is_cancelled")
    run.branch_if("*second == 0", "wanted")
    run.tail_call("free")
    run.code.label("wanted")
    run.call("call_pair")
    run.tail_call("free")
    register.do("save", "first = 16")
    register.call("malloc")
    register.branch_if("result == 0", "no memory")
    register.do("pack")
    register.tail_call("__cxa_atexit", first="run")
    register.code.label("no memory")
    register.tail_call("__cxa_atexit")
    obj.function(PREFIX + "call_pair", machine.call_pair, binding="local", unwind=[])
    obj.function(PREFIX + "run", run.code, visibility="hidden")
    obj.function("__cxa_atexit", register.code, visibility="hidden")
    return obj.to_bytes()
