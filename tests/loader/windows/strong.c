int g(void) { return 2; }
__declspec(selectany) int once = 20;
__attribute__((section("list$m"))) int item = 300;
