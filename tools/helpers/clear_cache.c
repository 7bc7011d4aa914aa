/* Make code that was just written visible to the processor's instruction fetch. */

#include "routine.h"

void clear_cache(u64 start, u64 end) __asm__("__clear_cache"); /* clang has a builtin of that name */

/* x86-64 keeps its caches coherent by itself. */
void clear_cache(u64 start, u64 end) {
#ifdef __aarch64__
  u64 cache_type = __builtin_arm_rsr64("ctr_el0");
  u64 data_line = 4 << (cache_type >> 16 & 15), code_line = 4 << (cache_type & 15);
  /* Bits 28 and 29 (IDC and DIC) each say that the hardware does one of the two steps. */
  if (!(cache_type >> 28 & 1))
    for (u64 line = start & -data_line; line < end; line += data_line) __asm__ volatile("dc cvau, %0" ::"r"(line));
  __asm__ volatile("dsb ish" ::: "memory");
  if (!(cache_type >> 29 & 1)) {
    for (u64 line = start & -code_line; line < end; line += code_line) __asm__ volatile("ic ivau, %0" ::"r"(line));
    __asm__ volatile("dsb ish" ::: "memory");
  }
  __asm__ volatile("isb" ::: "memory");
#endif
}
