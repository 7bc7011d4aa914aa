void note(int);
int atexit(void (*)(void));

static void handler(void) { note(4); }
__attribute__((constructor(300))) static void second(void) { note(2), atexit(handler); }
__attribute__((constructor(200))) static void first(void) { note(1); }
__attribute__((destructor)) static void last(void) { note(3); }

int counter = 5;
int bump(void) { return ++counter; }
