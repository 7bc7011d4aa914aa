/* Prints what C23's strtol and scanf families make of seeded texts and formats, narrow and wide. */

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define COUNT(array) (sizeof array / sizeof *array)
#define ANY(array) array[next() % COUNT(array)]

static unsigned next(void) {
  static unsigned long state = 1;
  return (state = state * 6364136223846793005 + 1442695040888963407) >> 33;
}

#define ONES "1111111111111111111111111111111"
#define ZEROS "0000000000000000000000000000000"
static const char *WORDS[] = {"0b1", "0B10", "0b", "0", "1", "1", "7", "9", "0x", "f", "b", "-", "+", " ", " ", " ", ",",
                              "%", " -0b", " 0b", ONES, ONES "1", ZEROS, "0b1" ZEROS ZEROS "0", "2.5"};
static const char *DIRECTIVES[] = {"i", "i", "b", "li", "lb", "hhi", "hb", "3i", "1i", "2b", "*i", "d", "lx", "n", "hn",
                                   "3s", "c", "2[]01]", "3[^ %i]", "*2s", "f", "w16d", "wf16x", "w8o", "w64u", "4w32i"};
static const char *LITERALS[] = {"", "", "", "", "", "", "", " ", " ", ",", "%%"};

#define CONVERT(name, text, ...) { \
    long name(); __typeof__(&*text) end = 0; errno = 0; \
    long value = name(text, &end, __VA_ARGS__); \
    printf(" %lx+%ld/%d", value, end - text, errno); }

static void convert(char *text, wchar_t *wide) {
  static locale_t locale;
  locale = locale ?: newlocale(LC_ALL_MASK, "C", 0);
  int bases[] = {0, 0, 2, 10, 16}, base = ANY(bases);
  CONVERT(__isoc23_strtol, text, base) CONVERT(__isoc23_strtoul, text, base) CONVERT(__isoc23_strtoimax, text, base)
  CONVERT(__isoc23_strtoull_l, text, base, locale) CONVERT(__isoc23_wcstoll, wide, base)
  CONVERT(__isoc23_wcstoumax, wide, base) CONVERT(__isoc23_wcstol_l, wide, base, locale)
}

static void scan(int (*function)(), void *input, void *format) {
  long cells[3] = {-2, -2, -2};
  int count = function(input, format, cells, cells + 1, cells + 2);
  printf(" %d:%lx,%lx,%lx", count, cells[0], cells[1], cells[2]);
}

int main(void) {
  int __isoc23_sscanf(), __isoc23_fscanf(), __isoc23_swscanf();
  for (int round = 0; round < 6000; round++) {
    char text[500] = "", format[100] = "";
    wchar_t wide_text[500], wide_format[100];
    for (int words = next() % 7; words--;) strcat(text, ANY(WORDS));
    for (int left = 1 + next() % 3, is_numbered = next() % 5 == 0; left; left--) {
      strcat(format, ANY(LITERALS));
      sprintf(strchr(format, 0), is_numbered ? "%%%d$" : "%%", left);
      strcat(format, ANY(DIRECTIVES));
    }
    strcat(format, ANY(LITERALS));
    mbstowcs(wide_text, text, 500), mbstowcs(wide_format, format, 100);
    printf("'%s' '%s'", text, format);
    convert(text, wide_text);
    scan(__isoc23_sscanf, text, format), scan(__isoc23_swscanf, wide_text, wide_format);
    FILE *file = *text ? fmemopen(text, strlen(text), "r") : fopen("/dev/null", "r");
    scan(__isoc23_fscanf, file, format);
    int unread = 0;
    while (getc(file) != EOF) unread++;
    printf(" %d\n", unread), fclose(file);
  }
  return 0;
}
