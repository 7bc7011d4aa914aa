int snprintf(char *, unsigned long long, const char *, ...);
char *strdup(const char *);
double cbrt(double);
__declspec(dllimport) unsigned GetCurrentProcessId(void);

unsigned process(void) { return GetCurrentProcessId(); }
double root(double x) { return cbrt(x); }

char *show(long long n) {
  char text[9000]; /* a frame of this size calls __chkstk */
  snprintf(text, sizeof text, "%lld", (long long) (((__int128) n << 64) / (n * (__int128) n)));
  return strdup(text);
}

int pick(int n) {
  switch (n) {
    case 0: return process();
    case 1: return root(n);
    case 2: return 7;
    case 3: return *show(n);
    case 4: return 9;
  }
  return -1;
}

/* This and the helpers that it calls have the same constants. */
double ratio(double x) {
  _Complex double a = __builtin_complex(x, 1.0), b = __builtin_complex(1.0, -x);
  return __builtin_fabs(__real__(a * b / (a + b - 1.0 - __builtin_complex(0.0, 1.0 - x))));
}
