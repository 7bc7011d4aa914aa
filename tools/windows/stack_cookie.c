/* The secret that -fstack-protector puts between a function's buffers and its return address. */

#include "windows.h"

IMPORTED int rand_s(u32 *number);

// members: __security_cookie __stack_chk_guard __stack_chk_fail
#if MEMBER___stack_chk_fail
void __stack_chk_fail(void) { __asm__ volatile("int $0x29" : : "c"(2)); } /* as __security_check_cookie */
#else
#if MEMBER___security_cookie
#define COOKIE __security_cookie
#else
#define COOKIE __stack_chk_guard /* MinGW's name */
#endif

u64 COOKIE;

static int choose(void) {
  u32 upper, lower;
  if (rand_s(&upper) || rand_s(&lower)) return 1;
  COOKIE = (u64)upper << 32 | lower;
  return 0;
}

static const Initializer before_constructors IN_SECTION(".CRT$XIA") = choose;
#endif
