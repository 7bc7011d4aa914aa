/* Calls each helper on edge and random values, and compares it with the one in libgcc_s, or, where that has none,
   with the code that gcc expands in place. Prints the name of each helper that it checked, and every difference. */

#include <complex.h>
#include <dlfcn.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef __int128 ti;
typedef unsigned __int128 uti;
typedef int64_t di;
typedef int32_t si;
typedef _Float16 hf, bf; /* they travel in the same register */
typedef float sf;
typedef double df;
typedef long double xf;
typedef _Float128 tf;

static void *libgcc;
static int rounds, failures, compared_flags;

static uint64_t next(void) {
  static uint64_t state = 1;
  state ^= state << 13, state ^= state >> 7, state ^= state << 17;
  return state;
}

/* Runs of zeros, ones and noise, which make ties, carries and extremes likely. */
static uti pattern(int bits) {
  uti value = 0;
  for (int done = 0, length; done < bits; done += length) {
    length = 1 + next() % (next() % 2 ? bits - done : 1 + (bits - done) / 8);
    uti noise = (uti)next() << 64 | next(), run = next() % 3 ? -(uti)(next() % 2) : noise;
    value = (length == 128 ? 0 : value << length) | run >> (128 - length);
  }
  return value;
}

static uti float_bits(int exponent_bits, int fraction_bits) {
  int limit = 1 << exponent_bits, spread = next() % 2 ? 30 : 140;
  int near_one = (limit / 2 + (int)(next() % (2 * spread)) - spread) & (limit - 1);
  int exponent = next() % 4 ? near_one : pattern(exponent_bits);
  return ((uti)(next() % 2) << exponent_bits | exponent) << fraction_bits | (next() % 8 ? pattern(fraction_bits) : 0);
}

#define FROM_BITS(type, expression) ({ uti bits = expression; type value; memcpy(&value, &bits, sizeof value); value; })
#define any_si() ((si)pattern(32))
#define any_di() ((di)pattern(64))
#define any_ti() ((ti)pattern(128))
#define any_hf() FROM_BITS(hf, next())
#define any_bf any_hf
#define any_sf() FROM_BITS(sf, float_bits(8, 23))
#define any_df() FROM_BITS(df, float_bits(11, 52))
#define any_tf() FROM_BITS(tf, float_bits(15, 112))
#define any_xf() ((xf)any_tf())
#define SIZE(value) _Generic(value, xf: LDBL_MANT_DIG == 64 ? 10 : 16, default: sizeof(value))
#define SAME_BITS(a, b) !memcmp(&a, &b, SIZE(a))

static void show(const char *label, const void *value, int size) {
  printf(" %s=", label);
  while (size--) printf("%02x", ((unsigned char *)value)[size]);
}

/* `prepare` declares the arguments, of which `a` is the first. `theirs` is libgcc's function. */
#define CHECK(name, type, parameters, arguments, prepare, expected, same) \
  do { \
    extern type our_##name parameters __asm__(#name); \
    type(*theirs) parameters = dlsym(libgcc, #name); \
    puts(#name); \
    for (int round = 0, shown = 0; round < rounds && shown < 3; round++) { \
      prepare; \
      /* On the way to an integer, libgcc's own arithmetic sets other flags by chance. */ \
      int flags = theirs ? compared_flags & (strstr(#name, "fix") ? FE_INVALID : -1) : 0; \
      type ours = (feclearexcept(flags), our_##name arguments); \
      int raised = fetestexcept(flags); \
      type right = (feclearexcept(flags), expected); \
      if (!(raised ^= fetestexcept(flags)) && same(ours, right)) continue; \
      printf("differs: %s in mode %x, flags %x", #name, fegetround(), raised), shown++, failures++; \
      show("a", &a, SIZE(a)), show("ours", &ours, SIZE(ours)), show("right", &right, SIZE(ours)), puts(""); \
    } \
  } while (0)
#define UNARY_OR(name, to, from, valid, fallback) \
  CHECK(name, to, (from), (a), from a = any_##from(); if (!(valid)) continue, \
        theirs ? theirs(a) : (fallback), SAME_BITS)
#define NONE(type) (abort(), (type)0)
#define UNARY(name, to, from, valid) UNARY_OR(name, to, from, valid, NONE(to))
#define BINARY(name, to, from, other, make, valid) \
  CHECK(name, to, (from, other), (a, b), from a = any_##from(); other b = make; if (!(valid)) continue, \
        theirs(a, b), SAME_BITS)
#define FITS(operation, a, b) !__builtin_##operation##_overflow_p(a, b, a)

#define OVERFLOW_CHECKS(mode) \
  BINARY(__addv##mode##3, mode, mode, mode, any_##mode(), FITS(add, a, b)); \
  BINARY(__subv##mode##3, mode, mode, mode, any_##mode(), FITS(sub, a, b)); \
  BINARY(__mulv##mode##3, mode, mode, mode, any_##mode(), FITS(mul, a, b)); \
  UNARY(__negv##mode##2, mode, mode, FITS(mul, a, -1)); \
  UNARY(__absv##mode##2, mode, mode, FITS(mul, a, -1)); \
  CHECK(__mulo##mode##4, mode, (mode, mode, int *), (a, b, &flag), \
        mode a = any_##mode(); mode b = any_##mode(); int flag = 2, \
        (flag == __builtin_mul_overflow(a, b, &b) ? b : ~ours), SAME_BITS)
#define BIT_COUNTS(mode) \
  UNARY_OR(__popcount##mode##2, si, mode, 1, __builtin_popcount(a)); \
  UNARY_OR(__parity##mode##2, si, mode, 1, __builtin_parity(a)); \
  UNARY_OR(__clz##mode##2, si, mode, a, __builtin_clz(a)); \
  UNARY_OR(__ctz##mode##2, si, mode, a, __builtin_ctz(a)); \
  UNARY_OR(__ffs##mode##2, si, mode, 1, __builtin_ffs(a)); \
  UNARY_OR(__clrsb##mode##2, si, mode, 1, __builtin_clrsb(a))
#define WITH_REMAINDER(name) \
  CHECK(name, ti, (ti, ti, ti *), (a, b, &rest), \
        ti a = any_ti(); ti b = any_ti(); ti rest; ti other; if (!b) continue, \
        theirs(a, b, &other) ^ (rest != other), SAME_BITS)

static void integers(void) {
  BINARY(__udivti3, ti, ti, ti, any_ti(), b); BINARY(__umodti3, ti, ti, ti, any_ti(), b);
  BINARY(__divti3, ti, ti, ti, any_ti(), b); BINARY(__modti3, ti, ti, ti, any_ti(), b);
  WITH_REMAINDER(__udivmodti4); WITH_REMAINDER(__divmodti4);
  BINARY(__multi3, ti, ti, ti, any_ti(), 1); UNARY(__negti2, ti, ti, 1);
  BINARY(__ashlti3, ti, ti, di, next() % 128, 1); BINARY(__ashrti3, ti, ti, di, next() % 128, 1);
  BINARY(__lshrti3, ti, ti, di, next() % 128, 1);
  BINARY(__cmpti2, di, ti, ti, next() % 4 ? any_ti() : a, 1);
  BINARY(__ucmpti2, di, ti, ti, next() % 4 ? any_ti() : a, 1);
  UNARY(__bswapsi2, si, si, 1); UNARY(__bswapdi2, di, di, 1);
  OVERFLOW_CHECKS(si); OVERFLOW_CHECKS(di); OVERFLOW_CHECKS(ti);
  BIT_COUNTS(si); BIT_COUNTS(di); BIT_COUNTS(ti);
}

static sf widened(bf value) {
  sf wide = 0;
  memcpy((char *)&wide + 2, &value, 2);
  return wide;
}

#define FROM_INTEGERS(mode) UNARY(__floatti##mode, mode, ti, 1); UNARY(__floatunti##mode, mode, ti, 1)
#define TO_INTEGERS(mode, value) \
  UNARY_OR(__fix##mode##ti, ti, mode, fabsl(value) < 0x1p127L, (ti)(df)value); \
  UNARY_OR(__fixuns##mode##ti, ti, mode, value > -1 && value < 0x1p128L, (uti)(df)value)
/* libgcc has no conversion that AArch64 has an instruction for. */
#define SHORT_FORMATS(mode) \
  UNARY_OR(__extendhf##mode##2, mode, hf, 1, a); UNARY_OR(__trunc##mode##hf2, hf, mode, 1, a); \
  UNARY(__trunc##mode##bf2, bf, mode, 1)
#define CONVERSIONS(mode) \
  FROM_INTEGERS(mode); TO_INTEGERS(mode, a); UNARY(__fixuns##mode##di, di, mode, a > -1 && a < 0x1p64L); \
  SHORT_FORMATS(mode)

static void conversions(void) {
  CONVERSIONS(sf); CONVERSIONS(df); SHORT_FORMATS(tf);
#ifdef __x86_64__
  CONVERSIONS(xf);
#endif
  FROM_INTEGERS(hf); TO_INTEGERS(hf, a); FROM_INTEGERS(bf); TO_INTEGERS(bf, widened(a));
  UNARY(__extendbfsf2, sf, bf, 1); UNARY(__trunchfbf2, bf, hf, 1);
  bf (*from_wide)(ti) = dlsym(libgcc, "__floattibf");
  UNARY_OR(__floatdibf, bf, di, 1, from_wide(a)); UNARY_OR(__floatundibf, bf, di, 1, from_wide((uint64_t)a));
  UNARY_OR(__gnu_h2f_ieee, sf, si, (a &= 0xffff, 1), FROM_BITS(hf, a));
  UNARY_OR(__gnu_f2h_ieee, short, sf, 1, ({ hf half = a; short bits; memcpy(&bits, &half, 2); bits; }));
}

#define SAME_VALUE(a, b) ((isnan(a) && isnan(b)) || (a == b && !signbit(a) == !signbit(b)))
#define SAME_PARTS(a, b) (SAME_VALUE(__real__ a, __real__ b) && SAME_VALUE(__imag__ a, __imag__ b))
#ifdef __x86_64__
#define CLOSE SAME_PARTS
#else
/* libgcc fuses multiplications and additions here. Compare where no step can overflow or underflow. */
#define CLOSE(x, y) (SAME_PARTS(x, y) || IS_EXTREME(a) || IS_EXTREME(b) || IS_EXTREME(c) || IS_EXTREME(d) || \
                     cabs(x - y) <= cabs(y) * (sizeof a == 4 ? FLT_EPSILON : DBL_EPSILON) * 2)
#define IS_EXTREME(x) (isfinite(x) && x && abs(ilogb(x)) > (sizeof x == 4 ? 60 : 500))
#endif
#define COMPLEX(name, mode, type) \
  CHECK(name, _Complex type, (mode, mode, mode, mode), (a, b, c, d), \
        mode a = any_##mode(); mode b = any_##mode(); mode c = any_##mode(); mode d = any_##mode(), \
        theirs(a, b, c, d), CLOSE)
#define ARITHMETIC(mode, letter, type) \
  COMPLEX(__mul##letter##c3, mode, type); COMPLEX(__div##letter##c3, mode, type); \
  CHECK(__powi##mode##2, mode, (mode, si), (a, b), mode a = any_##mode(); si b = any_si() >> next() % 32, \
        theirs(a, b), SAME_VALUE)

int main(int count, char **words) {
  libgcc = dlopen("libgcc_s.so.1", RTLD_NOW);
  rounds = atoi(words[1]);
  integers();
  ARITHMETIC(sf, s, float); ARITHMETIC(df, d, double);
#ifdef __x86_64__
  ARITHMETIC(xf, x, long double);
#endif
  compared_flags = FE_ALL_EXCEPT;
  int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
  for (int mode = 0; mode < 4; mode++) fesetround(modes[mode]), conversions();
  return failures != 0;
}
