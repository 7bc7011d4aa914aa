/* The standard streams as variables, which is how code that was written for Linux reaches them. */

#include "windows.h"

#define STREAM(name, number)                   \
  File *name;                                  \
  static int find(void) {                      \
    name = __acrt_iob_func(number);            \
    return 0;                                  \
  }                                            \
  static const Initializer before_constructors IN_SECTION(".CRT$XIB") = find;

// members: stdin stdout stderr
#if MEMBER_stdin
STREAM(stdin, 0)
#elif MEMBER_stdout
STREAM(stdout, 1)
#else
STREAM(stderr, 2)
#endif
