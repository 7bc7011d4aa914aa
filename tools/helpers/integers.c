/* 128-bit arithmetic, overflow checks and bit counts. */

#include "routine.h"

/* Division */

/* Divide upper:lower by `divisor`, which is greater than `upper`, so that the quotient fits 64 bits. */
SHARED_PART u64 divide_words(u64 upper, u64 lower, u64 divisor) {
#ifdef __x86_64__
  __asm__("divq %2" : "+a"(lower), "+d"(upper) : "r"(divisor) : "cc");
  return lower;
#else
  /* Long division with two 32-bit digits. With the divisor's top bit set, a guess is at most 2 too large. */
  int shift = __builtin_clzll(divisor);
  u128 scaled = joined(upper, lower) << shift;
  u64 rest = high(scaled), quotient = 0;
  divisor <<= shift;
  for (int place = 32; place >= 0; place -= 32) {
    u128 part = (u128)rest << 32 | (u32)((u64)scaled >> place);
    u64 digit = rest / (divisor >> 32);
    while ((u128)digit * divisor > part) digit--;
    rest = (u64)part - digit * divisor;
    quotient = quotient << 32 | digit;
  }
  return quotient;
#endif
}

/* Division by zero does what the machine's own instruction does: a trap on x86-64, and 0 on AArch64. */
SHARED_PART u128 quotient_of(u128 dividend, u128 divisor) {
  if (!high(divisor)) {
    u64 word = divisor, upper = high(dividend);
#ifndef __x86_64__
    if (!word) return 0;
    if (!upper) return (u64)dividend / word;
#endif
    if (upper < word) return divide_words(upper, dividend, word);
    return joined(upper / word, divide_words(upper % word, dividend, word));
  }
  if (dividend < divisor) return 0;
  /* Dividing by the divisor's top 64 bits gives the quotient or one more. The dividend is halved to fit. */
  int shift = __builtin_clzll(high(divisor));
  u64 guess = divide_words(high(dividend >> 1), dividend >> 1, high(divisor << shift)) >> (63 - shift);
  guess -= guess != 0;
  return guess + (dividend - guess * divisor >= divisor);
}

SHARED_PART i128 signed_quotient_of(i128 a, i128 b) {
  return negated_if((a ^ b) < 0, quotient_of(magnitude(a), magnitude(b)));
}

ROUTINE u128 __udivti3(u128 a, u128 b) { return quotient_of(a, b); }
ROUTINE u128 __umodti3(u128 a, u128 b) { return a - quotient_of(a, b) * b; }
ROUTINE i128 __divti3(i128 a, i128 b) { return signed_quotient_of(a, b); }
ROUTINE i128 __modti3(i128 a, i128 b) { return a - signed_quotient_of(a, b) * b; }

ROUTINE u128 __udivmodti4(u128 a, u128 b, u128 *remainder) {
  u128 quotient = quotient_of(a, b);
  if (remainder) *remainder = a - quotient * b;
  return quotient;
}

ROUTINE i128 __divmodti4(i128 a, i128 b, i128 *remainder) {
  i128 quotient = signed_quotient_of(a, b);
  *remainder = a - quotient * b;
  return quotient;
}

/* Operations that compilers expand in place, unless they optimise for size. They are expanded here. */

ROUTINE i128 __multi3(i128 a, i128 b) { return a * b; }
ROUTINE i128 __negti2(i128 a) { return -a; }
ROUTINE i128 __ashlti3(i128 a, int count) { return (u128)a << count; }
ROUTINE i128 __ashrti3(i128 a, int count) { return a >> count; }
ROUTINE u128 __lshrti3(u128 a, int count) { return a >> count; }
ROUTINE i64 __cmpti2(i128 a, i128 b) { return 1 + (a > b) - (a < b); }
ROUTINE i64 __ucmpti2(u128 a, u128 b) { return 1 + (a > b) - (a < b); }
ROUTINE u32 __bswapsi2(u32 a) { return __builtin_bswap32(a); }
ROUTINE u64 __bswapdi2(u64 a) { return __builtin_bswap64(a); }

/* The names give the width as gcc does: si is 32 bits, di 64 and ti 128. */
#define FOR_EACH_WIDTH(define) define(si, 32) define(di, 64) define(ti, 128)

SHARED_PART int ones(u128 value) { return __builtin_popcountll(high(value)) + __builtin_popcountll(value); }

#define BIT_COUNTS(mode, bits)                                                                   \
  ROUTINE int __popcount##mode##2(u##bits a) { return ones(a); }                                 \
  ROUTINE int __parity##mode##2(u##bits a) { return __builtin_parityll(high(a) ^ (u64)a); }      \
  ROUTINE int __clz##mode##2(u##bits a) { return bits - bit_length(a); }                         \
  ROUTINE int __ctz##mode##2(u##bits a) { return a ? bit_length(a & -a) - 1 : bits; }            \
  ROUTINE int __ffs##mode##2(u##bits a) { return bit_length(a & -a); }                           \
  ROUTINE int __clrsb##mode##2(i##bits a) { return bits - 1 - bit_length(a < 0 ? ~a : a); }
FOR_EACH_WIDTH(BIT_COUNTS)

/* `__mulo*` report an overflow. The `v` family, which gcc's -ftrapv calls, stops the program. */

#define CHECKED(name, operation, bits)                                         \
  ROUTINE i##bits name(i##bits a, i##bits b) {                                 \
    if (__builtin_##operation##_overflow(a, b, &a)) __builtin_trap();          \
    return a;                                                                  \
  }
#define OVERFLOW_CHECKS(mode, bits)                                                       \
  CHECKED(__addv##mode##3, add, bits)                                                     \
  CHECKED(__subv##mode##3, sub, bits)                                                     \
  CHECKED(__mulv##mode##3, mul, bits)                                                     \
  ROUTINE i##bits __negv##mode##2(i##bits a) { return __subv##mode##3(0, a); }            \
  ROUTINE i##bits __absv##mode##2(i##bits a) { return a < 0 ? __negv##mode##2(a) : a; }   \
  ROUTINE i##bits __mulo##mode##4(i##bits a, i##bits b, int *overflows) {                 \
    *overflows = __builtin_mul_overflow(a, b, &a);                                        \
    return a;                                                                             \
  }
FOR_EACH_WIDTH(OVERFLOW_CHECKS)
