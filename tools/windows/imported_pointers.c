/* Finish the pointers to other DLLs' variables. Windows only writes such an address into its import slot, so the
   linker lists each other field that needs it. The field holds the distance from the variable's start. */

#include "windows.h"

enum { PAGE_READWRITE = 4, PAGE_EXECUTE_READWRITE = 0x40 };

typedef struct { u32 field, slot, is_in_code; } Patch; /* the first two count from __ImageBase */
typedef u64 __attribute__((aligned(1))) Field;

LIST(const Patch, patches, ".rdata$objsmith.patches");

IMPORTED int VirtualProtect(void *start, size_t size, u32 protection, u32 *old_protection);

int __objsmith_patch_pointers(void) {
  for (const Patch *patch = patches_start; patch < patches_stop; patch++) {
    volatile Field *field = (Field *)((size_t)__ImageBase + patch->field);
    /* The page may be the one that this code runs from, so it has to stay executable. */
    u32 protection = patch->is_in_code ? PAGE_EXECUTE_READWRITE : PAGE_READWRITE;
    if (!VirtualProtect((void *)field, sizeof *field, protection, &protection)) return 1;
    *field += *(const u64 *)(__ImageBase + patch->slot);
    VirtualProtect((void *)field, sizeof *field, protection, &protection);
  }
  return 0;
}

static const Initializer first_of_all IN_SECTION(".CRT$XI") = __objsmith_patch_pointers;
