"""Threads load, call, close and drop modules at random, also from callbacks, and the process ends with many open.

A module aborts if it is entered after its destructor. Each load prints "+", and each destructor "-".
"""

import gc
import os
import random
import sys
import threading
from ctypes import CFUNCTYPE, c_int, c_void_p

from objsmith import LoadError, load

SLOTS, THREADS, STEPS = 12, 4, 250


def main(seed):
    sys.setswitchinterval(1e-4)
    threading.stack_size(4 << 20)  # musl gives a thread little
    slots, choices, local = [None] * SLOTS, random.Random(seed), threading.local()
    stopping = []

    @CFUNCTYPE(c_int, c_int)
    def event(is_end):
        if is_end:
            os.write(1, b"-")
        if choices.random() < 0.15 and not stopping and not getattr(local, "is_nested", False):
            local.is_nested = True
            step()
            local.is_nested = False
        return 0

    zero = CFUNCTYPE(c_int)(lambda: 0)

    def step():
        slot, other, action = choices.randrange(SLOTS), choices.choice(slots), choices.random()
        entry = slots[slot]
        try:
            if entry is None or action < 0.3:
                below, depth = (other[0].function("depth", c_int), other[1]) if other and other[1] < 6 else (zero, 0)
                path = "linked.o" if choices.random() < 0.15 else "direct.o"
                slots[slot] = load([path], symbols={"event": event, "next": below}), depth + 1
                os.write(1, b"+")
            elif action < 0.6:
                assert entry[0].function("depth", c_int)() == entry[1]
            elif action < 0.75 and other:
                assert other[0].function("apply", c_int, c_void_p)(entry[0].function("depth", c_int)) == entry[1]
            elif action < 0.9:
                entry[0].close()
                slots[slot] = None
            elif action < 0.99:
                slots[slot] = None
            else:
                gc.collect()
        except LoadError as error:
            assert "the module is closed" in str(error)

    def work():
        for _ in range(STEPS):
            step()

    threading.excepthook = sys.unraisablehook = lambda failure: (print(failure, file=sys.stderr), os._exit(1))
    threads = [threading.Thread(target=work) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    stopping.append(True)
    sys.modules["__main__"].still_open = slots
