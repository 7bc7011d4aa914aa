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

/* From 2.38, with _GNU_SOURCE or C23. They differ from the old ones only in reading "0b" as a prefix. */
#define C23(name) RENAMED(__isoc23_##name, name)
#define C23_SCAN(name) RENAMED(__isoc23_##name, __isoc99_##name)
#define TO_INTEGERS(prefix)                                                                     \
  C23(prefix##tol) C23(prefix##toll) C23(prefix##toul) C23(prefix##toull)                       \
  C23(prefix##tol_l) C23(prefix##toll_l) C23(prefix##toul_l) C23(prefix##toull_l)               \
  C23(prefix##toimax) C23(prefix##toumax)
#define SCANS(name) \
  C23_SCAN(name) C23_SCAN(f##name) C23_SCAN(s##name) C23_SCAN(v##name) C23_SCAN(vf##name) C23_SCAN(vs##name)
TO_INTEGERS(str)
TO_INTEGERS(wcs)
SCANS(scanf)
SCANS(wscanf)
