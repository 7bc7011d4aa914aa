/* Conversions that have no instruction: to and from 128-bit integers, half floats and bfloat16. */

#include "floats.h"

#define FROM_INTEGERS(mode)                                                     \
  ROUTINE mode __floatti##mode(i128 a) { return to_##mode(from_signed(a)); }    \
  ROUTINE mode __floatunti##mode(u128 a) { return to_##mode(from_unsigned(a)); }

/* For float and double, the machine can round: keep the top 62 bits, with the last one set if any dropped
   bit was, convert those, and scale the result. */
#define SCALED(mode, value, size)                                                             \
  int dropped = bit_length((u128)(size) >> 62);                                               \
  i64 kept = value >> dropped | (low_bits(value, dropped) != 0);                              \
  return (mode)kept * (mode)REINTERPRET(double, (u64)(bias(DOUBLE) + dropped) << DOUBLE.fraction_bits);
#define FROM_INTEGERS_BY_MACHINE(mode)                                     \
  ROUTINE mode __floatti##mode(i128 a) { SCALED(mode, a, a ^ a >> 127) }   \
  ROUTINE mode __floatunti##mode(u128 a) { SCALED(mode, a, a) }

#define TO_INTEGERS(mode)                                                       \
  ROUTINE i128 __fix##mode##ti(mode a) { return to_signed(from_##mode(a)); }    \
  ROUTINE u128 __fixuns##mode##ti(mode a) { return to_unsigned(from_##mode(a), -1); }
#define TO_WORD(mode) ROUTINE u64 __fixuns##mode##di(mode a) { return to_unsigned(from_##mode(a), ~0ull); }
#define CONVERT(verb, from, to) ROUTINE to __##verb##from##to##2(from a) { return to_##to(from_##from(a)); }
#define WITH_SHORT_FORMATS(mode) CONVERT(extend, hf, mode) CONVERT(trunc, mode, hf) CONVERT(trunc, mode, bf)

FROM_INTEGERS(hf) TO_INTEGERS(hf)
FROM_INTEGERS(bf) TO_INTEGERS(bf)
FROM_INTEGERS_BY_MACHINE(sf) TO_INTEGERS(sf) TO_WORD(sf) WITH_SHORT_FORMATS(sf)
FROM_INTEGERS_BY_MACHINE(df) TO_INTEGERS(df) TO_WORD(df) WITH_SHORT_FORMATS(df)
#ifdef HAS_X87
FROM_INTEGERS(xf) TO_INTEGERS(xf) TO_WORD(xf) WITH_SHORT_FORMATS(xf)
#endif
WITH_SHORT_FORMATS(tf)
CONVERT(extend, bf, sf)
CONVERT(trunc, hf, bf)

ROUTINE bf __floatdibf(i64 a) { return to_bf(from_signed(a)); }
ROUTINE bf __floatundibf(u64 a) { return to_bf(from_unsigned(a)); }

/* Before version 15, LLVM passed a half float as an integer, under these names. */
ROUTINE float __gnu_h2f_ieee(u16 bits) { return to_sf(unpack(HALF, bits)); }
ROUTINE u16 __gnu_f2h_ieee(float a) { return pack(HALF, from_sf(a)); }
