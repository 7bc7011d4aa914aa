/* What the C library calls before and after a program's `main`. */

#include "routine.h"

typedef void Constructor(int argc, char **argv, char **environment);
extern Constructor *__init_array_start[], *__init_array_end[];

/* Before 2.34, glibc leaves constructors to this function. Later ones call it in place of their own loop. */
ROUTINE void __libc_csu_init(int argc, char **argv, char **environment) {
  for (Constructor **next = __init_array_start; next < __init_array_end; next++) (*next)(argc, argv, environment);
}

/* The dynamic linker runs the destructors. */
ROUTINE void __libc_csu_fini(void) {}

/* libc.a calls these, and expects the start files to define them. */
ROUTINE void _init(void) {}
ROUTINE void _fini(void) {}

/* libc.a's own version of this is for static PIEs only. link() redirects the call here, as --wrap does. */
ROUTINE void __wrap__dl_relocate_static_pie(void) {}
