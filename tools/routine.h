/* What the start-up code and the compiler helpers share. See build_runtime.py for how they are compiled. */

#pragma GCC visibility push(hidden)

/* Marks a function that becomes an archive member of its own. C emits no code for an `inline` function
   unless the file also declares it `extern`, which build_runtime.py does for one function at a time. */
#ifndef ROUTINE
#define ROUTINE inline __attribute__((always_inline))
#endif
#define SHARED_PART static inline __attribute__((always_inline))
#define FROM_LIBC extern __attribute__((visibility("default")))

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef int i32;
typedef long long i64;
typedef __int128 i128;

#define REINTERPRET(type, value) (((union { __typeof__(value) from; type to; }){value}).to)

SHARED_PART u64 high(u128 value) { return value >> 64; }
SHARED_PART u128 joined(u64 upper, u64 lower) { return (u128)upper << 64 | lower; }
SHARED_PART u128 magnitude(i128 value) { return value < 0 ? -(u128)value : (u128)value; }
SHARED_PART u128 negated_if(int is_negative, u128 value) { return is_negative ? -value : value; }

/* The number of bits that a value needs. */
SHARED_PART int bit_length(u128 value) {
  if (high(value)) return 128 - __builtin_clzll(high(value));
  return (u64)value ? 64 - __builtin_clzll(value) : 0;
}
