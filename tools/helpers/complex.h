/* (a + bi) times and over (c + di), for one type. complex.c includes this once for each. */

#define IS_INFINITE(real, imaginary) (__builtin_isinf(real) || __builtin_isinf(imaginary))
#define IS_FINITE(real, imaginary) (__builtin_isfinite(real) && __builtin_isfinite(imaginary))
#define IS_LOST(real, imaginary) __builtin_expect(__builtin_isnan(real) && __builtin_isnan(imaginary), 0)
#define ABS(value) BUILTIN(fabs)(value)
#define INFINITY BUILTIN(inf)()

/* C's Annex G counts a number as infinite if either part is, even if the other is a NaN. The usual formulas
   then give two NaNs. They give the right direction once each infinite part is 1, and each other part 0. */
#define DIRECTION(part) BUILTIN(copysign)(__builtin_isinf(part) != 0, part)
#define WITHOUT_NAN(part) (__builtin_isnan(part) ? BUILTIN(copysign)(0, part) : part)

ROUTINE _Complex REAL MULTIPLY(REAL a, REAL b, REAL c, REAL d) {
  REAL ac = a * c, bd = b * d, ad = a * d, bc = b * c, x = ac - bd, y = ad + bc;
  if (IS_LOST(x, y) && (IS_INFINITE(a, b) || IS_INFINITE(c, d) || IS_INFINITE(ac, bd) || IS_INFINITE(ad, bc))) {
    if (IS_INFINITE(a, b)) a = DIRECTION(a), b = DIRECTION(b);
    if (IS_INFINITE(c, d)) c = DIRECTION(c), d = DIRECTION(d);
    a = WITHOUT_NAN(a), b = WITHOUT_NAN(b), c = WITHOUT_NAN(c), d = WITHOUT_NAN(d);
    x = INFINITY * (a * c - b * d), y = INFINITY * (a * d + b * c);
  }
  return __builtin_complex(x, y);
}

ROUTINE _Complex REAL DIVIDE(REAL a, REAL b, REAL c, REAL d) {
#ifdef WIDER
  /* No product can overflow or underflow in the wider type. */
  WIDER norm = (WIDER)c * c + (WIDER)d * d;
  REAL x = ((WIDER)a * c + (WIDER)b * d) / norm, y = ((WIDER)b * c - (WIDER)a * d) / norm;
#else
  /* Smith's method, scaled as Baudin and Smith propose in "A Robust Complex Division in Scilab". */
  REAL larger = ABS(c) < ABS(d) ? ABS(d) : ABS(c), roomy = LIMIT(MAX) / 2 * LIMIT(EPSILON);
  int has_tiny_part = (ABS(a) < LIMIT(MIN) && ABS(b) < roomy) || (ABS(b) < LIMIT(MIN) && ABS(a) < roomy);
  if (larger >= LIMIT(MAX) / 2) a /= 2, b /= 2, c /= 2, d /= 2;
  else if (larger < LIMIT(EPSILON) || (has_tiny_part && larger < roomy))
    a /= LIMIT(EPSILON), b /= LIMIT(EPSILON), c /= LIMIT(EPSILON), d /= LIMIT(EPSILON);

  /* Divide p + qi by r + si, where r is the larger part. Multiplying both numbers by -i arranges that. */
  REAL p = a, q = b, r = c, s = d;
  if (ABS(c) < ABS(d)) p = b, q = -a, r = d, s = -c;
  REAL ratio = s / r, norm = s * ratio + r, x, y;
  if (ABS(ratio) > LIMIT(MIN)) x = (q * ratio + p) / norm, y = (q - p * ratio) / norm;
  else x = (p + s * (q / r)) / norm, y = (q - s * (p / r)) / norm;
#endif
  if (IS_LOST(x, y)) {
    if (c == 0 && d == 0 && !IS_LOST(a, b)) {
      x = BUILTIN(copysign)(INFINITY, c) * a, y = BUILTIN(copysign)(INFINITY, c) * b;
    } else if (IS_INFINITE(a, b) && IS_FINITE(c, d)) {
      a = DIRECTION(a), b = DIRECTION(b);
      x = INFINITY * (a * c + b * d), y = INFINITY * (b * c - a * d);
    } else if (IS_FINITE(a, b) && IS_INFINITE(c, d)) {
      c = DIRECTION(c), d = DIRECTION(d);
      x = 0 * (a * c + b * d), y = 0 * (b * c - a * d);
    }
  }
  return __builtin_complex(x, y);
}

#undef REAL
#undef WIDER
#undef MULTIPLY
#undef DIVIDE
#undef BUILTIN
#undef LIMIT
