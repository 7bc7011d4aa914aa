/* The printf and scanf families. Microsoft's headers define them inline, over a few functions of ucrtbase.dll.
   These follow ISO C, so %s is a narrow string in the wide functions too. */

#include "windows.h"

enum { STANDARD_SNPRINTF = 2, STANDARD_ROUNDING = 0x20 };

#define STDIN __acrt_iob_func(0)
#define STDOUT __acrt_iob_func(1)
#define UNLIMITED ((size_t)-1)

IMPORTED int __stdio_common_vfprintf(u64 options, File *, const char *format, void *locale, va_list);
IMPORTED int __stdio_common_vfwprintf(u64 options, File *, const u16 *format, void *locale, va_list);
IMPORTED int __stdio_common_vsprintf(u64 options, char *, size_t, const char *format, void *locale, va_list);
IMPORTED int __stdio_common_vswprintf(u64 options, u16 *, size_t, const u16 *format, void *locale, va_list);
IMPORTED int __stdio_common_vfscanf(u64 options, File *, const char *format, void *locale, va_list);
IMPORTED int __stdio_common_vfwscanf(u64 options, File *, const u16 *format, void *locale, va_list);
IMPORTED int __stdio_common_vsscanf(u64 options, const char *, size_t, const char *format, void *locale, va_list);
IMPORTED int __stdio_common_vswscanf(u64 options, const u16 *, size_t, const u16 *format, void *locale, va_list);

/* Define NAME and vNAME. Their last fixed parameter is `format`; CALL also has `rest`, the other arguments. */
#define PAIR(name, call, ...)                                  \
  ROUTINE int v##name(__VA_ARGS__, va_list rest) { return call; } \
  ROUTINE int name(__VA_ARGS__, ...) {                         \
    va_list rest;                                              \
    va_start(rest, format);                                    \
    int result = call;                                         \
    va_end(rest);                                              \
    return result;                                             \
  }

SHARED_PART int at_least_minus_1(int count) { return count < 0 ? -1 : count; }

PAIR(printf, __stdio_common_vfprintf(STANDARD_ROUNDING, STDOUT, format, 0, rest), const char *format)
PAIR(fprintf, __stdio_common_vfprintf(STANDARD_ROUNDING, file, format, 0, rest), File *file, const char *format)
PAIR(sprintf, __stdio_common_vsprintf(STANDARD_ROUNDING, text, UNLIMITED, format, 0, rest), char *text,
     const char *format)
PAIR(snprintf, __stdio_common_vsprintf(STANDARD_ROUNDING | STANDARD_SNPRINTF, text, size, format, 0, rest),
     char *text, size_t size, const char *format)
PAIR(wprintf, __stdio_common_vfwprintf(STANDARD_ROUNDING, STDOUT, format, 0, rest), const u16 *format)
PAIR(fwprintf, __stdio_common_vfwprintf(STANDARD_ROUNDING, file, format, 0, rest), File *file, const u16 *format)
PAIR(swprintf, at_least_minus_1(__stdio_common_vswprintf(STANDARD_ROUNDING, text, size, format, 0, rest)), u16 *text,
     size_t size, const u16 *format)

PAIR(scanf, __stdio_common_vfscanf(0, STDIN, format, 0, rest), const char *format)
PAIR(fscanf, __stdio_common_vfscanf(0, file, format, 0, rest), File *file, const char *format)
PAIR(sscanf, __stdio_common_vsscanf(0, text, UNLIMITED, format, 0, rest), const char *text, const char *format)
PAIR(wscanf, __stdio_common_vfwscanf(0, STDIN, format, 0, rest), const u16 *format)
PAIR(fwscanf, __stdio_common_vfwscanf(0, file, format, 0, rest), File *file, const u16 *format)
PAIR(swscanf, __stdio_common_vswscanf(0, text, UNLIMITED, format, 0, rest), const u16 *text, const u16 *format)
