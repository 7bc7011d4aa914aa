// Landing pads, which no branch leads to.
struct Guard { Guard(); ~Guard(); long value; };
struct Shape { virtual long area(long); };
long work(long), many(long, long, long, long, long, long, long, long, long, long);

long cleans_up(long a) { Guard guard; return work(a) + guard.value; }
long catches(long a) { try { return work(a) + a; } catch (int code) { return code; } catch (...) { throw; } }
long pushes_arguments(long a) { Guard guard; work(a); return many(a, 1, 2, 3, 4, 5, 6, 7, 8, a); }
long only_pushes_arguments(long a) noexcept { return many(a, 1, 2, 3, 4, 5, 6, 7, 8, a) + 1; }
long then_tail_calls(Shape *shape) { { Guard guard; work(1); } return shape->area(2); }
long throws(long a) { Guard first; if (a) throw a; Guard second; return work(a); }
long with_alloca(long n) { Guard guard; return work((long)__builtin_alloca(n)); }
