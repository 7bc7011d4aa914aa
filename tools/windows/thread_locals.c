/* The TLS directory. Windows gives each thread a copy of .tls, and says in _tls_index where code finds it. */

#include "windows.h"

typedef void (*Callback)(void *module, unsigned reason, void *reserved);

LIST(u8, template, ".tls");

u32 _tls_index;

/* Windows calls the functions that objects put between these two, up to the first null. */
static const Callback before_callbacks IN_SECTION(".CRT$XLA") = 0;
static const Callback after_callbacks IN_SECTION(".CRT$XLZ") = 0;

const struct {
  const void *start, *stop, *index, *callbacks;
  u32 zeros_size, flags; /* the linker puts the alignment into the flags */
} _tls_used = {template_start, template_stop, &_tls_index, &before_callbacks + 1};
