/* Changes memory only if no library has been opened since Python searched them all, and otherwise lists the new ones.
   src/objsmith/loader/linux/library_search.py calls it. `dl_iterate_phdr` holds the lock without which no library is
   added, and Python cannot run under that lock: a thread that imports an extension holds the two in the other order. */

#include "routine.h"

enum { PT_DYNAMIC = 2, PATH_MAX = 4096 };

struct segment {
  u32 type, flags;
  u64 offset, address, others[4];
};

struct dl_phdr_info {
  u64 base;
  const char *path;
  const struct segment *segments;
  u16 segment_count;
};

/* A library is known by the address of its dynamic section. */
struct library {
  u64 dynamic;
  char path[PATH_MAX];
};

struct store {
  volatile u64 *address, value;
};

struct request {
  const char *ignored_prefix;
  const u64 *searched;
  u64 searched_count;
  const struct store *stores;
  u64 store_count;
  struct library *unsearched;
  u64 room, unsearched_count;
};

FROM_LIBC int dl_iterate_phdr(int (*)(struct dl_phdr_info *, u64, struct request *), struct request *);

static int starts_with(const char *text, const char *prefix) {
  while (*prefix && *prefix == *text) prefix++, text++;
  return !*prefix;
}

static int list_if_unsearched(struct dl_phdr_info *info, u64 size, struct request *request) {
  if (starts_with(info->path, request->ignored_prefix)) return 0;
  u64 dynamic = 0;
  for (int i = 0; i < info->segment_count; i++)
    if (info->segments[i].type == PT_DYNAMIC) dynamic = info->base + info->segments[i].address;
  for (u64 i = 0; i < request->searched_count; i++)
    if (request->searched[i] == dynamic) return 0;

  struct library *library = &request->unsearched[request->unsearched_count++];
  int length = 0;
  for (; length < PATH_MAX - 1 && info->path[length]; length++) library->path[length] = info->path[length];
  library->path[length] = 0;
  library->dynamic = dynamic;
  return request->unsearched_count == request->room;
}

/* The outer iteration only holds the lock, which is recursive, and ends at its first library. */
static int with_lock_held(struct dl_phdr_info *first, u64 size, struct request *request) {
  dl_iterate_phdr(list_if_unsearched, request);
  if (!request->unsearched_count)
    for (u64 i = 0; i < request->store_count; i++) *request->stores[i].address = request->stores[i].value;
  return 1;
}

__attribute__((visibility("default"))) void objsmith_store_or_list(struct request *request) {
  dl_iterate_phdr(with_lock_held, request);
}
