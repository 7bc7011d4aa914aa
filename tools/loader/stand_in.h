/* Code that `load()` gives a module in place of the C library's. src/objsmith/loader/linux/destructors.py binds it.
   It cannot be Python: a thread may be unable to get the interpreter's lock, and may end after Python has. */

#include "routine.h"

/* The prefix keeps the module's own names from replacing an import. */
#define BOUND_TO(name) __asm__("objsmith." #name)

typedef void Handler(void *);
