"""Run-time libraries that lean on the linker."""

from pathlib import Path

import pytest

from support.tools import run


@pytest.mark.parametrize("options", ["", "-static-libasan -Wl,--gc-sections"])
def test_address_sanitizer(x86, options):
    source = "int table[4]; int main(int count, char **words) { return table[count + 3]; }"
    out = x86.program(source, f"-fsanitize=address {options}", "-g -fsanitize=address")
    report = run(out.path, status=1).stderr
    assert "global-buffer-overflow" in report and "main.c:1" in report


def test_coverage_and_profiling(shop):
    Path("main.c").write_text("int main(void) { return 0; }\n")
    shop.tool("gcc --coverage -pg -c main.c")
    shop.link("--coverage -pg main.o").run()
    assert "100.00% of 1" in shop.tool("gcov main.c") and Path("gmon.out").stat().st_size


def test_openmp_in_a_static_pie(shop):
    source = """int own;
    #pragma omp threadprivate(own)
    int main(void) {
        int sum = 0;
        #pragma omp parallel reduction(+:sum) num_threads(3)
        sum += ++own;
        return sum;
    }"""
    shop.compile("main.c", source, "-fopenmp")
    # The library mentions dlopen, which glibc warns of.
    shop.link("-static-pie -fopenmp main.o -Wl,-w").run(status=3)


@pytest.mark.parametrize("options", ["-static -Wl,--gc-sections,-z,start-stop-gc", "-static-pie -Wl,--no-relax"])
def test_cancelling_a_thread_unwinds_it(shop, options):
    source = """#include <pthread.h>
    #include <unistd.h>
    struct Guard { ~Guard() { puts("unwound"); } };
    void *work(void *) { Guard guard; for (;;) pause(); }
    int main() { pthread_t t; pthread_create(&t, 0, work, 0); pthread_cancel(t); return pthread_join(t, 0); }"""
    shop.compile("main.cc", source)
    assert shop.link(f"main.o {options}", driver="g++").run() == "unwound\n"
