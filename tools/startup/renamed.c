/* Names that newer glibc headers put in place of the ones in the source. On an older glibc each is a jump to the
   function that its own headers would have chosen, so the program behaves as if it had been compiled there. */

#include "routine.h"

#ifdef __x86_64__
#define JUMP(callee) "jmp " #callee "@PLT"
#else
#define JUMP(callee) "b " #callee
#endif
#define RENAMED(name, callee) ROUTINE __attribute__((naked)) void name(void) { __asm__(JUMP(callee)); }

/* From 2.28, with _FILE_OFFSET_BITS=64. */
RENAMED(fcntl64, fcntl)

/* From 2.34. Older headers put __ before these names. */
#define RESOLVER(name) RENAMED(name, __##name)
RESOLVER(dn_comp) RESOLVER(dn_expand) RESOLVER(dn_skipname)
RESOLVER(res_dnok) RESOLVER(res_hnok) RESOLVER(res_mailok) RESOLVER(res_ownok)
RESOLVER(res_mkquery) RESOLVER(res_query) RESOLVER(res_querydomain) RESOLVER(res_search) RESOLVER(res_send)
RESOLVER(res_nmkquery) RESOLVER(res_nquery) RESOLVER(res_nquerydomain) RESOLVER(res_nsearch) RESOLVER(res_nsend)
