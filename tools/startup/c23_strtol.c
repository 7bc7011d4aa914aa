/* C23 has strtol and its family read "0b" as a prefix, so from 2.38 glibc's headers may call them __isoc23_strtol
   and so on. These stand in on an older glibc, whose own functions read such a number as 0 and stop at the "b". */

#include "numbers.h"

#define IS_BIT(letter) ((letter) == '0' || (letter) == '1')

#define STAND_IN(name, Letter, largest, parameters, ...)                                 \
  FROM_LIBC u64 name parameters;                                                         \
  ROUTINE u64 __isoc23_##name parameters {                                               \
    if (base != 0 && base != 2) return name(text, rest, __VA_ARGS__);                    \
    const Letter *end;                                                                   \
    u64 value = name(text, &end, __VA_ARGS__);                                           \
    Letter before = end - text > 1 ? end[-2] : ' ';                                      \
    int is_one_zero = end > text && !value && before != '0' && (before | 32) != 'x';     \
    if (is_one_zero && (*end | 32) == 'b' && IS_BIT(end[1])) {                           \
      u128 size = 0;                                                                     \
      for (end++; IS_BIT(*end); end++) size = append_digit(size, 2, *end - '0');         \
      value = fitted(size, before == '-', largest);                                      \
    }                                                                                    \
    if (rest) *rest = end;                                                               \
    return value;                                                                        \
  }
#define PLAIN(name, Letter, largest) \
  STAND_IN(name, Letter, largest, (const Letter *text, const Letter **rest, int base), base)
#define WITH_LOCALE(name, Letter, largest) \
  STAND_IN(name, Letter, largest, (const Letter *text, const Letter **rest, int base, void *locale), base, locale)

#define FAMILY(prefix, Letter)                                                                \
  PLAIN(prefix##tol, Letter, SIGNED) PLAIN(prefix##toul, Letter, UNSIGNED)                    \
  PLAIN(prefix##toll, Letter, SIGNED) PLAIN(prefix##toull, Letter, UNSIGNED)                  \
  PLAIN(prefix##toimax, Letter, SIGNED) PLAIN(prefix##toumax, Letter, UNSIGNED)               \
  WITH_LOCALE(prefix##tol_l, Letter, SIGNED) WITH_LOCALE(prefix##toul_l, Letter, UNSIGNED)    \
  WITH_LOCALE(prefix##toll_l, Letter, SIGNED) WITH_LOCALE(prefix##toull_l, Letter, UNSIGNED)
FAMILY(str, char)
FAMILY(wcs, wchar_t)
