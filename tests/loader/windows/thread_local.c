__thread int local = 40;
__thread int zero;

int f(void) { return ++local + ++zero; }
