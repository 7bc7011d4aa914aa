/* Run a module's constructors and destructors: Microsoft's lists in .CRT, and MinGW's .ctors and .dtors. */

#include "windows.h"

LIST(Initializer, initializers, ".CRT$XI");
LIST(Handler, constructors, ".CRT$XC");
LIST(Handler, early_terminators, ".CRT$XP");
LIST(Handler, destructors, ".CRT$XT");
LIST(Handler, gnu_constructors, ".ctors");
LIST(Handler, gnu_destructors, ".dtors");

static __attribute__((noinline)) void run_forwards(Handler *start, Handler *stop) {
  for (; start < stop; start++)
    if (*start) (*start)();
}

static __attribute__((noinline)) void run_backwards(Handler *start, Handler *stop) {
  while (start < stop--)
    if (*stop) (*stop)();
}

int __objsmith_construct(void) {
  for (Initializer *next = initializers_start; next < initializers_stop; next++)
    if (*next && (*next)()) return 0;
  run_forwards(constructors_start, constructors_stop);
  run_backwards(gnu_constructors_start, gnu_constructors_stop);
  return 1;
}

/* As on Linux, destructors run in the opposite order to constructors of the same priorities. */
void __objsmith_destruct(void) {
  run_forwards(early_terminators_start, early_terminators_stop);
  run_forwards(gnu_destructors_start, gnu_destructors_stop);
  run_backwards(destructors_start, destructors_stop);
}
