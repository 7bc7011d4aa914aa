/* What the run-time code for Windows shares: the parts of ucrtbase.dll that it calls, and the lists that it runs. */

#include <stdarg.h>
#include <stddef.h>

#include "routine.h"

#define IMPORTED __declspec(dllimport) __attribute__((visibility("default")))
#define NO_RETURN __attribute__((noreturn))
#define IN_SECTION(name) __attribute__((used, section(name)))

typedef void (*Handler)(void);
typedef int (*Initializer)(void); /* returns 0 if all is well */
typedef struct File File;

extern const u8 __ImageBase[];

IMPORTED File *__acrt_iob_func(unsigned number);
IMPORTED int _crt_atexit(Handler handler);

/* The linker defines the bounds of the sections whose names begin with PREFIX. Padding between them is null. */
#define LIST(type, name, prefix) \
  extern type name##_start[] __asm__("__start_" prefix), name##_stop[] __asm__("__stop_" prefix)

int __objsmith_construct(void);
void __objsmith_destruct(void);
