/* Functions that C or LLVM expects of a C library, and that ucrtbase.dll leaves to Microsoft's headers or lacks. */

#include "windows.h"

IMPORTED double ldexp(double value, int exponent), frexp(double value, int *exponent), pow(double base, double power);
IMPORTED double remainder(double dividend, double divisor), sin(double angle), cos(double angle);
IMPORTED float sinf(float angle), cosf(float angle);
IMPORTED void *memmove(void *to, const void *from, size_t size);

/* The remainder is exact, is taken from the nearest even quotient, and ignores the rounding mode. */
SHARED_PART double to_nearest_even(double value) {
  return __builtin_fabs(value) < 0x1p52 ? __builtin_copysign(value - remainder(value, 1), value) : value;
}

ROUTINE float fabsf(float value) { return __builtin_fabsf(value); }
ROUTINE float ldexpf(float value, int exponent) { return ldexp(value, exponent); }
ROUTINE float frexpf(float value, int *exponent) { return frexp(value, exponent); }
ROUTINE double exp10(double power) { return pow(10, power); }
ROUTINE float exp10f(float power) { return pow(10, power); }
ROUTINE void sincos(double angle, double *sine, double *cosine) { *sine = sin(angle), *cosine = cos(angle); }
ROUTINE void sincosf(float angle, float *sine, float *cosine) { *sine = sinf(angle), *cosine = cosf(angle); }
ROUTINE double roundeven(double value) { return to_nearest_even(value); }
ROUTINE float roundevenf(float value) { return to_nearest_even(value); }

ROUTINE u16 *wmemcpy(u16 *to, const u16 *from, size_t count) { return memmove(to, from, count * sizeof *to); }
ROUTINE u16 *wmemmove(u16 *to, const u16 *from, size_t count) { return memmove(to, from, count * sizeof *to); }

ROUTINE u16 *wmemset(u16 *text, u16 letter, size_t count) {
#pragma clang loop vectorize(disable) unroll(disable)
  while (count) text[--count] = letter;
  return text;
}

ROUTINE const u16 *wmemchr(const u16 *text, u16 letter, size_t count) {
  for (; count; count--, text++)
    if (*text == letter) return text;
  return 0;
}

ROUTINE int wmemcmp(const u16 *left, const u16 *right, size_t count) {
  for (; count; count--, left++, right++)
    if (*left != *right) return *left - *right;
  return 0;
}

/* MinGW's `main` calls this to run the constructors, which our start-up code has already done. */
ROUTINE void __main(void) {}
