/* Functions that glibc keeps out of libc.so.6. A C compiler takes them from libc_nonshared.a. */

#include "routine.h"

/* These must tell glibc which module calls them. */

typedef void Handler(void);
extern void *__dso_handle;
FROM_LIBC int __cxa_atexit(Handler *, void *argument, void *module), __cxa_at_quick_exit(Handler *, void *module);
FROM_LIBC int __register_atfork(Handler *, Handler *, Handler *, void *module);

ROUTINE int atexit(Handler *handler) { return __cxa_atexit(handler, 0, &__dso_handle); }
ROUTINE int at_quick_exit(Handler *handler) { return __cxa_at_quick_exit(handler, &__dso_handle); }

#define AT_FORK(name)                                                      \
  ROUTINE int name(Handler *prepare, Handler *parent, Handler *child) {    \
    return __register_atfork(prepare, parent, child, &__dso_handle);       \
  }
AT_FORK(pthread_atfork)
AT_FORK(__pthread_atfork)

FROM_LIBC void __stack_chk_fail(void);
ROUTINE void __stack_chk_fail_local(void) { __stack_chk_fail(); }

/* Before 2.33, glibc exports these only under other names, which take the version of their structure first. */

#ifdef __x86_64__
#define STAT_VERSION 1
#else
#define STAT_VERSION 0
#endif
#define MKNOD_VERSION 0

#define STAT(name, callee, type)                        \
  FROM_LIBC int callee(int version, type, void *);      \
  ROUTINE int name(type file, void *status) { return callee(STAT_VERSION, file, status); }
#define STAT_AT(name, callee)                                                 \
  FROM_LIBC int callee(int version, int, const char *, void *, int);          \
  ROUTINE int name(int folder, const char *path, void *status, int flags) {   \
    return callee(STAT_VERSION, folder, path, status, flags);                 \
  }
STAT(stat, __xstat, const char *)
STAT(lstat, __lxstat, const char *)
STAT(fstat, __fxstat, int)
STAT_AT(fstatat, __fxstatat)
STAT(__stat, __xstat, const char *)
STAT(__lstat, __lxstat, const char *)
STAT(__fstat, __fxstat, int)
STAT(stat64, __xstat64, const char *)
STAT(lstat64, __lxstat64, const char *)
STAT(fstat64, __fxstat64, int)
STAT_AT(fstatat64, __fxstatat64)

FROM_LIBC int __xmknod(int version, const char *, u32, u64 *), __xmknodat(int version, int, const char *, u32, u64 *);

ROUTINE int mknod(const char *path, u32 mode, u64 device) { return __xmknod(MKNOD_VERSION, path, mode, &device); }

ROUTINE int __mknod(const char *path, u32 mode, u64 device) { return mknod(path, mode, device); }

ROUTINE int mknodat(int folder, const char *path, u32 mode, u64 device) {
  return __xmknodat(MKNOD_VERSION, folder, path, mode, &device);
}
