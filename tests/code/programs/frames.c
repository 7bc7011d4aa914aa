/* A function for each way in which compilers build a frame. It needs no headers. */
void use(void *);
long work(long), many(long, long, long, long, long, long, long, long, long, long);
double real(double);
_Noreturn void die(long), die_with(long, long, long, long, long, long, long, long, long);

long leaf(long a, long b) { return a * b + 1; }
long keeps(long a, long b, long c) { return work(a) + work(b) * work(c) + a * b - c; }
double keeps_reals(double a, double b) { return real(a) * real(b) + a / b; }
long tail_call(long a) { return a ? work(work(a) + a) : work(1); }
long indirect_tail_call(long (*f)(long), long a) { return f(work(a)); }
long shrink_wrapped(long *p) { return !p || *p < 3 ? 0 : work(*p) + work(p[1]) + p[2]; }
long recursive(long n) { return n < 2 ? n : recursive(n - 1) * recursive(n - 2) + 1; }
long pushes_arguments(long a) { return many(a, 1, 2, 3, 4, 5, 6, 7, a, work(a)) + a; }
long with_alloca(long n) { char *p = __builtin_alloca(n); use(p); return p[0] + n; }
long array_in_loop(long n) { for (long i = 1; i < n; i++) { char a[i]; use(a); } return n; }
long realigned(long n) { _Alignas(128) char a[200]; use(a); return a[n]; }
long large(long n) { char a[5000]; use(a); return a[n]; }
long huge(long n) { char a[400000]; use(a); return a[n] + work(n); }
void *return_address(void) { use(0); return __builtin_return_address(0); }
void never_returns(long a) { work(a); die(a); }
void loops_for_ever(long a) { for (;;) a += work(a); }

long realigned_with_alloca(long n, long b, long c, long d, long e, long f, long g, long h, long i) {
    _Alignas(64) char a[64];
    use(a);
    use(__builtin_alloca(n));
    return many(n, b, c, d, e, f, g, h, i, a[1]) + i;
}

long several_returns(long a, long b) {
    if (work(a)) return work(b) ^ a;
    if (work(b) > 4) return 7;
    if (__builtin_expect(a == b, 0)) die_with(a, b, 1, 2, 3, 4, 5, 6, 7);
    if (a > 100) __builtin_trap();
    return work(a + b) - b;
}

long saves_on_some_paths(long *p, long n) {
    long total = work(n);
    if (total == 9) die(1);
    if (__builtin_expect(total > 50, 0))
        for (long i = 0, j = 1, k = 2, l = 3; i < n; j += p[i++], k ^= j, l -= k) total += work(j) * work(k) + work(l);
    if (total == 4) die(2);
    return total;
}

#define CASES(f) case 0: return f(3); case 1: return f(a) + 1; case 2: return a * 5; case 3: die(a); \
    case 4: return f(f(a)) - a; case 5: return 8; case 6: return f(-a); case 7: return a >> 3; \
    case 8: return f(a * a) * a; case 9: return a ^ 77; case 10: return f(9) / 3; case 11: return f(a + 2);
long table_without_frame(long k, long a) { switch (k) { CASES(work) } return 0; }
long table_in_frame(long k, long a) { switch (work(k)) { CASES(work) } return k; }

long computed_goto(const unsigned char *code) {
    static const void *const labels[] = {&&add, &&call, &&end};
    long value = 0;
    goto *labels[*code++];
add: value++; goto *labels[*code++];
call: value = work(value); goto *labels[*code++];
end: return value;
}

long variadic(long n, ...) {
    __builtin_va_list list;
    __builtin_va_start(list, n);
    use(&list);
    return __builtin_va_arg(list, long);
}
