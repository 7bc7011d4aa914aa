/* C23 has scanf read "0b" as a prefix under %i, and adds %b and sizes such as %w32d. So from 2.38, glibc's headers may
   call it and its family __isoc23_scanf and so on. These stand in on an older glibc. A format with none of those goes
   to the old function whole. Any other goes to it one conversion at a time, and the new ones are read here. */

// members: c23_scanf c23_wscanf

#include <stdarg.h>

#include "numbers.h"

#ifdef MEMBER_c23_scanf
typedef char Letter;
#define TEXT(literal) literal
#define NAMED(prefix) prefix##scanf
#else
typedef wchar_t Letter;
#define TEXT(literal) (const Letter *)L##literal
#define NAMED(prefix) prefix##wscanf
#endif

enum { END_OF_INPUT = -1, MISMATCH, MATCH };

FROM_LIBC int NAMED(__isoc99_vf)(void *file, const Letter *format, va_list);
FROM_LIBC int NAMED(__isoc99_vs)(const Letter *text, const Letter *format, va_list);
FROM_LIBC void *stdin;
FROM_LIBC void flockfile(void *file), funlockfile(void *file);

typedef struct {
  void *file;         /* null if the input is `text` */
  const Letter *text;
  long taken;         /* how many characters have been read */
} Input;

/* One conversion, such as %2$*10lld. */
typedef struct {
  const Letter *flags, *end; /* what follows "%" or "%2$"; and what follows the conversion */
  int position, width;       /* 0 if the format has none */
  int has_bit_count;         /* as C23's %w32d does */
  int is_skipped, size;      /* whether it has a "*"; the bytes of an integer result */
  Letter letter;
} Conversion;

static int is_among(Letter letter, const char *letters) {
  while (*letters && *letters != letter) letters++;
  return *letters;
}

static int parse_number(const Letter **at) {
  unsigned number = 0;
  while (**at >= '0' && **at <= '9') number = number * 10 + *(*at)++ - '0';
  return number;
}

/* Find the next conversion other than %%. If there is none, its letter is 0. `*start` becomes the place of its "%". */
static Conversion next_conversion(const Letter **start) {
  const Letter *at = *start;
  while (*at && (*at != '%' || at[1] == '%')) at += *at == '%' ? 2 : 1;
  *start = at;
  Conversion found = {.flags = at += *at != 0, .size = 4};
  found.position = parse_number(&at);
  if (*at == '$') found.flags = ++at;
  else found.position = 0, at = found.flags;
  for (; is_among(*at, "*'I"); at++) found.is_skipped |= *at == '*';
  found.width = parse_number(&at);
  for (; is_among(*at, "hlLqjztm"); at++) found.size = *at == 'h' ? found.size / 2 : 8;
  if ((found.has_bit_count = *at == 'w')) { /* the "fast" types of %wf32d are long from 16 bits up */
    int is_fast = *++at == 'f';
    at += is_fast;
    found.size = parse_number(&at) / 8;
    if (is_fast && found.size > 1) found.size = 8;
  }
  found.letter = *at;
  if (*at == '[') /* a "]" that comes first belongs to the set */
    for (at += at[1] == '^' ? 2 : 1, at += *at == ']'; *at && *at != ']';) at++;
  found.end = at + (*at != 0);
  return found;
}

static int is_new(Conversion conversion) { return conversion.has_bit_count || is_among(conversion.letter, "ib"); }

static int old_scan(Input *input, const Letter *format, va_list pointers) {
  if (input->file) return NAMED(__isoc99_vf)(input->file, format, pointers);
  return NAMED(__isoc99_vs)(input->text + input->taken, format, pointers);
}

static int old_scan_into(Input *input, const Letter *format, ...) {
  va_list pointers;
  va_start(pointers, format);
  int result = old_scan(input, format, pointers);
  va_end(pointers);
  return result;
}

/* Match a format that ends in %n, and stores one value before that if `pointer` is given. */
static int step(Input *input, const Letter *format, void *pointer) {
  int count = -1;
  int result = pointer ? old_scan_into(input, format, pointer, &count) : old_scan_into(input, format, &count);
  if (count < 0) return result == END_OF_INPUT ? END_OF_INPUT : MISMATCH;
  input->taken += count;
  return MATCH;
}

/* The same for the part of a format from `start` to `end`, with `first` before it unless that is 0. */
static int step_through(Input *input, Letter first, const Letter *start, const Letter *end, void *pointer) {
  Letter format[end - start + 4], *at = format;
  if (first) *at++ = first;
  while (start < end) *at++ = *start++;
  at[0] = '%', at[1] = 'n', at[2] = 0;
  return step(input, format, pointer);
}

/* Return the next character if it is in a set and the field has room for it. Otherwise leave it, and return 0. */
static int take(Input *input, const Letter *set, int *room) {
  char found[8];
  if (!*room || step(input, set, found) != MATCH) return 0;
  --*room;
  return found[0];
}
#define ONE_OF(letters) TEXT("%1[" letters "]%n")

static int scan_integer(Input *input, Conversion conversion, u64 *value) {
  Letter letter = conversion.letter | 32;
  int room = conversion.width ?: -1, base = letter == 'b' ? 2 : letter == 'o' ? 8 : letter == 'x' ? 16 : 10;
  char none[8];
  step(input, TEXT(" %n"), 0);
  int sign = take(input, ONE_OF("+-"), &room), digit = take(input, ONE_OF("0"), &room), has_digit = digit;
  if (digit && is_among(letter, "ib") && take(input, ONE_OF("bB"), &room)) base = 2;
  else if (digit && is_among(letter, "ix") && take(input, ONE_OF("xX"), &room)) base = 16;
  else if (digit && letter == 'i') base = 8;
  const Letter *digits = base == 2    ? ONE_OF("01")
                         : base == 8  ? ONE_OF("01234567")
                         : base == 10 ? ONE_OF("0123456789")
                                      : ONE_OF("0123456789abcdefABCDEF");
  u128 size = 0;
  for (; (digit = take(input, digits, &room)); has_digit = 1)
    size = append_digit(size, base, digit <= '9' ? digit - '0' : (digit | 32) - 'a' + 10);
  if (!has_digit) return sign ? MISMATCH : step(input, digits, none); /* which tells why there is none */
  *value = fitted(size, sign == '-', is_among(letter, "id") ? SIGNED : UNSIGNED);
  return MATCH;
}

static int scan_conversion(Input *input, Conversion conversion, void *pointer) {
  u64 value = input->taken;
  if (conversion.letter != 'n' && !is_new(conversion))
    return step_through(input, '%', conversion.flags, conversion.end, pointer);
  int result = conversion.letter == 'n' ? MATCH : scan_integer(input, conversion, &value);
  for (int byte = 0; pointer && result == MATCH && byte < conversion.size; byte++)
    ((u8 *)pointer)[byte] = value >> 8 * byte;
  return result;
}

static void *nth_pointer(va_list pointers, int position) {
  va_list rest;
  va_copy(rest, pointers);
  while (--position) va_arg(rest, void *);
  void *pointer = va_arg(rest, void *);
  va_end(rest);
  return pointer;
}

static int scan_in_steps(Input *input, const Letter *format, va_list pointers) {
  for (int stored = 0, used = 0;;) {
    const Letter *literal = format;
    Conversion conversion = next_conversion(&format);
    int result = step_through(input, 0, literal, format, 0);
    if (result == MATCH && conversion.letter) {
      void *pointer = conversion.is_skipped ? 0 : nth_pointer(pointers, conversion.position ?: ++used);
      result = scan_conversion(input, conversion, pointer);
      stored += result == MATCH && pointer && conversion.letter != 'n';
    }
    if (result != MATCH || !conversion.letter) return result == END_OF_INPUT && !stored ? END_OF_INPUT : stored;
    format = conversion.end;
  }
}

static int scan(void *file, const Letter *text, const Letter *format, va_list pointers) {
  Input input = {file, text, 0};
  Conversion conversion = {.end = format};
  do conversion = next_conversion(&conversion.end);
  while (conversion.letter && !is_new(conversion));
  if (!conversion.letter) return old_scan(&input, format, pointers);
  if (file) flockfile(file);
  int result = scan_in_steps(&input, format, pointers);
  if (file) funlockfile(file);
  return result;
}

/* Define a function and its form with a va_list. They are weak so that the user may define some of a member's six. */
#define PAIR(prefix, file, text, ...)                                                 \
  __attribute__((weak)) int NAMED(__isoc23_v##prefix)(__VA_ARGS__, va_list pointers) { \
    return scan(file, text, format, pointers);                                        \
  }                                                                                   \
  __attribute__((weak)) int NAMED(__isoc23_##prefix)(__VA_ARGS__, ...) {              \
    va_list pointers;                                                                 \
    va_start(pointers, format);                                                       \
    int result = scan(file, text, format, pointers);                                  \
    va_end(pointers);                                                                 \
    return result;                                                                    \
  }
PAIR(, stdin, 0, const Letter *format)
PAIR(f, file, 0, void *file, const Letter *format)
PAIR(s, 0, text, const Letter *text, const Letter *format)
