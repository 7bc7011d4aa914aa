/* What a loaded module gets for `__cxa_thread_atexit`. A semaphore counts the destructors that threads owe it. */

#include "stand_in.h"

FROM_LIBC char owed[] BOUND_TO(owed);
FROM_LIBC unsigned long main_thread BOUND_TO(main_thread);
FROM_LIBC int on_main_thread(Handler *, void *object) BOUND_TO(on_main_thread);
FROM_LIBC unsigned long this_thread(void) BOUND_TO(pthread_self);
FROM_LIBC void count_up(void *semaphore) BOUND_TO(sem_post);
FROM_LIBC void count_down(void *semaphore) BOUND_TO(sem_trywait);
FROM_LIBC int register_destructor(Handler *, void *object, void *in_library) BOUND_TO(thread_atexit);

SHARED_PART int owe(Handler *destructor, void *object) {
  if (this_thread() == main_thread) return on_main_thread(destructor, object);
  count_up(owed);
  /* The latest runs first, so the count falls after the destructor. The last argument says that both are libc's. */
  register_destructor(count_down, owed, count_down);
  return register_destructor(destructor, object, count_down);
}

ROUTINE int __cxa_thread_atexit(Handler *destructor, void *object) { return owe(destructor, object); }
ROUTINE int __cxa_thread_atexit_impl(Handler *destructor, void *object) { return owe(destructor, object); }
