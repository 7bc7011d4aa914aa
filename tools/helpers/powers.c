/* A float to an integer power, by repeated squaring. */

#include "routine.h"

#define POWER(mode, type)                                          \
  ROUTINE type __powi##mode##2(type base, int exponent) {          \
    u32 rest = magnitude(exponent);                                \
    type product = rest & 1 ? base : 1;                            \
    while (rest >>= 1) {                                           \
      base *= base;                                                \
      if (rest & 1) product *= base;                               \
    }                                                              \
    return exponent < 0 ? 1 / product : product;                   \
  }

POWER(sf, float)
POWER(df, double)
#if defined __x86_64__ && !defined _WIN32
POWER(xf, long double)
#endif
