/* Building an integer from its digits, as strtol does. */

#include "routine.h"

enum { ERANGE = 34 };
FROM_LIBC int *__errno_location(void);

typedef int wchar_t;

/* The largest value of each kind of result. */
#define SIGNED (~0ull >> 1)
#define UNSIGNED (~0ull)

/* A magnitude stops growing once it is past 64 bits. */
SHARED_PART u128 append_digit(u128 size, int base, int digit) { return high(size) ? size : size * base + digit; }

/* Give a magnitude its sign. If it does not fit, return the nearest limit, and set ERANGE. */
SHARED_PART u64 fitted(u128 size, int is_negative, u64 largest) {
  u64 limit = largest + (is_negative && largest == SIGNED);
  if (size <= limit) return negated_if(is_negative, size);
  *__errno_location() = ERANGE;
  return limit;
}
