/* Atomic operations for which the oldest processors of each machine have no single instruction. */

#include "routine.h"

#ifdef __aarch64__

/* "Outline atomics" use the instructions of the Large System Extensions where the processor has them, and a
   loop of exclusive loads and stores elsewhere. One expression is compiled in both ways. */
extern _Bool __aarch64_have_lse_atomics;

#define OUTLINE(name, type, parameters, arguments, needs_barrier, expression)                                     \
  static __attribute__((target("lse"), unused)) type with_lse_##name parameters { return expression; }            \
  ROUTINE type __aarch64_##name parameters {                                                                      \
    if (__aarch64_have_lse_atomics) return with_lse_##name arguments;                                             \
    type old = expression;                                                                                        \
    if (needs_barrier) __atomic_thread_fence(__ATOMIC_SEQ_CST);                                                   \
    return old;                                                                                                   \
  }
#define UPDATE(name, type, barrier, expression) \
  OUTLINE(name, type, (type value, type *place), (value, place), barrier, expression)
#define COMPARE_AND_SWAP(size, type, suffix, order, order_of_failure, barrier)                                    \
  OUTLINE(cas##size##_##suffix, type, (type expected, type value, type *place), (expected, value, place), barrier, \
          (__atomic_compare_exchange_n(place, &expected, value, 0, order, order_of_failure), expected))
#define OF_SIZE(size, type, suffix, order, order_of_failure, barrier)                          \
  COMPARE_AND_SWAP(size, type, suffix, order, order_of_failure, barrier)                       \
  UPDATE(swp##size##_##suffix, type, barrier, __atomic_exchange_n(place, value, order))        \
  UPDATE(ldadd##size##_##suffix, type, barrier, __atomic_fetch_add(place, value, order))       \
  UPDATE(ldclr##size##_##suffix, type, barrier, __atomic_fetch_and(place, ~value, order))      \
  UPDATE(ldeor##size##_##suffix, type, barrier, __atomic_fetch_xor(place, value, order))       \
  UPDATE(ldset##size##_##suffix, type, barrier, __atomic_fetch_or(place, value, order))
#define OF_ORDER(...)                                                                                        \
  OF_SIZE(1, u8, __VA_ARGS__) OF_SIZE(2, u16, __VA_ARGS__) OF_SIZE(4, u32, __VA_ARGS__) OF_SIZE(8, u64, __VA_ARGS__) \
  COMPARE_AND_SWAP(16, u128, __VA_ARGS__)

OF_ORDER(relax, __ATOMIC_RELAXED, __ATOMIC_RELAXED, 0)
OF_ORDER(acq, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE, 0)
OF_ORDER(rel, __ATOMIC_RELEASE, __ATOMIC_RELAXED, 0)
OF_ORDER(acq_rel, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE, 0)
OF_ORDER(sync, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE, 1) /* for gcc's __sync builtins, which are full barriers */

#elif !defined _WIN32 /* there, how LLVM passes the operand depends on whether the module names its triple */

/* LLVM calls these unless it is told that the processor has cmpxchg16b. All but the very first x86-64
   processors do, and libatomic uses it too, so the two can share a variable. Every order is the strongest. */
#define UPDATE(name, builtin)                                                \
  ROUTINE u128 __atomic_##name##_16(u128 *place, u128 value, int order) {    \
    return builtin(place, value, __ATOMIC_SEQ_CST);                          \
  }

UPDATE(exchange, __atomic_exchange_n)
UPDATE(fetch_add, __atomic_fetch_add)
UPDATE(fetch_sub, __atomic_fetch_sub)
UPDATE(fetch_and, __atomic_fetch_and)
UPDATE(fetch_or, __atomic_fetch_or)
UPDATE(fetch_xor, __atomic_fetch_xor)
UPDATE(fetch_nand, __atomic_fetch_nand)

ROUTINE u128 __atomic_load_16(u128 *place, int order) { return __atomic_load_n(place, __ATOMIC_SEQ_CST); }
ROUTINE void __atomic_store_16(u128 *place, u128 value, int order) { __atomic_store_n(place, value, __ATOMIC_SEQ_CST); }

ROUTINE _Bool __atomic_compare_exchange_16(u128 *place, u128 *expected, u128 value, int order, int order_of_failure) {
  return __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

#endif
