/* What a loaded module gets for `__cxa_atexit`. Its handlers can be cancelled, which the C library's cannot. */

#include "stand_in.h"

FROM_LIBC int is_cancelled BOUND_TO(is_cancelled);
FROM_LIBC void *allocate(unsigned long size) BOUND_TO(malloc);
FROM_LIBC void release(void *block) BOUND_TO(free);
FROM_LIBC int register_handler(Handler *, void *argument, void *module) BOUND_TO(atexit);

struct call {
  Handler *handler;
  void *argument;
};

static void run(void *block) {
  struct call call = *(struct call *)block;
  release(block);
  if (!is_cancelled) call.handler(call.argument);
}

int __cxa_atexit(Handler *handler, void *argument, void *module) {
  struct call *call = allocate(sizeof *call);
  if (!call) return -1;
  *call = (struct call){handler, argument};
  return register_handler(run, call, module);
}
