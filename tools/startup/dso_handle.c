/* The address that tells one module's exit handlers from another's. A C compiler takes it from crtbeginS.o. */

#include "routine.h"

FROM_LIBC __attribute__((weak)) void __cxa_finalize(void *module); /* a freestanding program has none */

void *__dso_handle;

/* A library's exit handlers and C++ destructors must run before it is unmapped. */
static __attribute__((destructor(0))) void __finalize_library(void) {
  if (__cxa_finalize) __cxa_finalize(&__dso_handle);
}
