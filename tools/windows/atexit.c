/* A program's exit handlers are ucrtbase's to run. A DLL keeps its own, which must run before it is unloaded. */

#include "windows.h"

enum { SIGNATURE_OFFSET = 0x3C, FLAGS_OFFSET = 22, IMAGE_FILE_DLL = 0x2000 };

static struct { void *first, *last, *end; } handlers;

IMPORTED int _initialize_onexit_table(void *table), _execute_onexit_table(void *table);
IMPORTED int _register_onexit_function(void *table, Handler handler);

static int prepare(void) { return _initialize_onexit_table(&handlers); }
static void run(void) { _execute_onexit_table(&handlers); }

static const Initializer before_constructors IN_SECTION(".CRT$XIB") = prepare;
/* Before the destructors, and after them for the handlers that they add. Destructors run from last to first. */
static const Handler before_destructors IN_SECTION(".CRT$XPB") = run;
static const Handler after_destructors IN_SECTION(".CRT$XT") = run;

int atexit(Handler handler) {
  const u8 *header = __ImageBase + *(const u32 *)(__ImageBase + SIGNATURE_OFFSET);
  int is_dll = *(const u16 *)(header + FLAGS_OFFSET) & IMAGE_FILE_DLL;
  return is_dll ? _register_onexit_function(&handlers, handler) : _crt_atexit(handler);
}
