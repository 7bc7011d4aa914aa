/* Tells the outline atomics whether the processor has the Large System Extensions. */

#include "routine.h"

#ifdef __aarch64__
enum { AT_HWCAP = 16, HWCAP_ATOMICS = 1 << 8 };

/* Weak, for a program with no C library. The flag then stays clear, which is right on every processor. */
FROM_LIBC __attribute__((weak)) u64 getauxval(u64 key);

_Bool __aarch64_have_lse_atomics;

static __attribute__((constructor(90))) void detect_lse(void) {
  __aarch64_have_lse_atomics = getauxval && getauxval(AT_HWCAP) & HWCAP_ATOMICS;
}
#endif
