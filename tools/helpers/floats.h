/* Floating-point formats, and a value taken apart. Every conversion goes through that form. */

#include "routine.h"

/* C need not know a format to pass it on. Half and bfloat16 values travel in the low bits of the register
   that a float would use, and a quad as a 16-byte vector does. */
typedef float Short;
typedef u64 Quad __attribute__((vector_size(16)));

#ifdef __x86_64__
#define HAS_X87
#ifdef _WIN32
/* Windows' `long double` is a double. LLVM passes x87 values as it does a structure: by address. */
typedef struct { u64 significand; u16 exponent; } X87;
#else
typedef long double X87;
#endif
#endif

typedef struct { int exponent_bits, fraction_bits; } Format;
#define HALF ((Format){5, 10})
#define BFLOAT ((Format){8, 7})
#define SINGLE ((Format){8, 23})
#define DOUBLE ((Format){11, 52})
#define EXTENDED ((Format){15, 63}) /* x87's, without the leading bit that it stores */
#define QUAD ((Format){15, 112})

typedef struct {
  int is_negative;
  int is_special;   /* an infinity; or a NaN, whose payload is then in `significand` */
  int exponent;     /* the power of two that the significand's top bit stands for */
  u128 significand; /* with its top bit set, or zero */
} Parts;

SHARED_PART int bias(Format format) { return (1 << (format.exponent_bits - 1)) - 1; }
SHARED_PART u128 low_bits(u128 value, int count) { return value & (((u128)1 << count) - 1); }

SHARED_PART Parts from_unsigned(u128 value) {
  int length = bit_length(value);
  return (Parts){0, 0, length - 1, length ? value << (128 - length) : 0};
}

SHARED_PART Parts from_signed(i128 value) {
  Parts parts = from_unsigned(magnitude(value));
  parts.is_negative = value < 0;
  return parts;
}

SHARED_PART Parts unpack(Format format, u128 bits) {
  int width = format.fraction_bits, is_negative = bits >> (width + format.exponent_bits) & 1;
  int field = low_bits(bits >> width, format.exponent_bits);
  u128 fraction = low_bits(bits, width);
  if (field == 2 * bias(format) + 1) return (Parts){is_negative, 1, 0, fraction << (128 - width)};
  if (field) return (Parts){is_negative, 0, field - bias(format), (fraction | (u128)1 << width) << (127 - width)};
  Parts subnormal = from_unsigned(fraction);
  return (Parts){is_negative, 0, subnormal.exponent + 1 - bias(format) - width, subnormal.significand};
}

enum { TO_NEAREST, DOWNWARD, UPWARD, TOWARD_ZERO };

/* The mode that `fesetround` chose. */
SHARED_PART int rounding_mode(void) {
#ifdef __x86_64__
  return __builtin_ia32_stmxcsr() >> 13 & 3;
#else
  u64 control = __builtin_arm_rsr64("fpcr");
  return (control >> 21 & 2) | (control >> 23 & 1);
#endif
}

/* Set the flags that `fetestexcept` reads, or trap if that is enabled, by a multiplication that does the same. */
SHARED_PART void multiply(float a, float b) {
  volatile float operand = a;
  operand *= b;
}
#define RAISE_INEXACT() multiply(0x1.000002p0f, 0x1.000002p0f)
#define RAISE_OVERFLOW() multiply(0x1p127f, 0x1p127f)
#define RAISE_UNDERFLOW() multiply(0x1p-126f, 0x1p-126f)
#define RAISE_INVALID() multiply(0, __builtin_inff())

#ifdef __x86_64__
enum { ROUNDS_BEFORE_UNDERFLOW = 1 }; /* IEEE 754 leaves it to the machine when a result counts as too small */
#else
enum { ROUNDS_BEFORE_UNDERFLOW = 0 };
#endif

/* Round a significand to its leading bit and `width` more. A carry makes it one bit longer. */
SHARED_PART u128 rounded(u128 significand, int width, int is_negative) {
  u128 kept = significand >> (127 - width), rest = significand << (width + 1);
  if (!rest) return kept;
  RAISE_INEXACT();
  int mode = rounding_mode();
  if (mode == TO_NEAREST) return kept + ((rest | (kept & 1)) > (u128)1 << 127);
  return kept + (mode == (is_negative ? DOWNWARD : UPWARD));
}

/* Round a value to a format. A NaN keeps the top of its payload, and becomes quiet. */
SHARED_PART u128 pack(Format format, Parts parts) {
  int width = format.fraction_bits, field = parts.exponent + bias(format);
  u128 sign = (u128)parts.is_negative << (width + format.exponent_bits), quiet = (u128)1 << 127;
  u128 infinity = (u128)(2 * bias(format) + 1) << width, significand = parts.significand;
  if (!significand) return sign | (parts.is_special ? infinity : 0);
  if (parts.is_special) {
    if (!(significand & quiet)) RAISE_INVALID();
    return sign | infinity | (significand | quiet) >> (128 - width);
  }
  if (field > 2 * bias(format)) { /* too large: treat it as just under infinity, and let rounding decide */
    RAISE_OVERFLOW();
    field = 2 * bias(format);
    significand = -1;
  } else if (field < 1) { /* subnormal: the last bit remembers whether anything was shifted out */
    int is_spared = ROUNDS_BEFORE_UNDERFLOW && !field && rounded(significand, width, parts.is_negative) >> (width + 1);
    int shift = 1 - field < 127 ? 1 - field : 127;
    significand = significand >> shift | (low_bits(significand, shift) != 0);
    field = 1;
    if (significand << (width + 1) && !is_spared) RAISE_UNDERFLOW();
  }
  /* The leading bit adds 1 to the exponent's field, and so does a carry from rounding. */
  u128 bits = ((u128)(field - 1) << width) + rounded(significand, width, parts.is_negative);
  if (bits == infinity) RAISE_OVERFLOW();
  return sign | bits;
}

/* Drop the fraction, for a result whose magnitude is at most `limit`. C leaves a larger one undefined; it saturates. */
SHARED_PART u128 truncated(Parts parts, u128 limit) {
  if (!parts.is_special && parts.exponent <= 127) {
    u128 value = parts.exponent < 0 ? 0 : parts.significand >> (127 - parts.exponent);
    if (value <= limit) return value;
  }
  RAISE_INVALID();
  return limit;
}

SHARED_PART u128 to_unsigned(Parts parts, u128 largest) { return truncated(parts, parts.is_negative ? 0 : largest); }

SHARED_PART i128 to_signed(Parts parts) {
  return negated_if(parts.is_negative, truncated(parts, ((u128)1 << 127) - !parts.is_negative));
}

/* Each format under gcc's name for it: hf is half, bf bfloat16, sf float, df double, xf x87's and tf quad. */

#define FORMAT(mode, type, format, integer)                                                               \
  typedef type mode;                                                                                      \
  SHARED_PART Parts from_##mode(type value) { return unpack(format, REINTERPRET(integer, value)); }       \
  SHARED_PART type to_##mode(Parts parts) { return REINTERPRET(type, (integer)pack(format, parts)); }
FORMAT(hf, Short, HALF, u32)
FORMAT(bf, Short, BFLOAT, u32)
FORMAT(sf, float, SINGLE, u32)
FORMAT(df, double, DOUBLE, u64)
FORMAT(tf, Quad, QUAD, u128)

#ifdef HAS_X87
typedef X87 xf;

SHARED_PART Parts from_xf(X87 value) {
  u128 bits = REINTERPRET(u128, value);
  return unpack(EXTENDED, (u128)(u16)high(bits) << 63 | low_bits(bits, 63));
}

SHARED_PART X87 to_xf(Parts parts) {
  u128 bits = pack(EXTENDED, parts);
  u64 sign_and_exponent = bits >> 63, is_normal = low_bits(sign_and_exponent, 15) != 0;
  return REINTERPRET(X87, joined(sign_and_exponent, is_normal << 63 | low_bits(bits, 63)));
}
#endif
