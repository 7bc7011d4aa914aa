__attribute__((weak)) int g(void) { return 1; }
__attribute__((weak)) int absent(void);
__attribute__((common)) int shared[9];
__declspec(selectany) int once = 20;
__attribute__((section("list$z"))) int end = 0;
__attribute__((section("list$a"))) int start = 0;

int f(void) {
  int sum = 0;
  for (volatile int *item = &start, *volatile stop = &end; item < stop; item++) sum += *item;
  return g() + (absent ? absent() : 0) + shared[8] + once + sum;
}
