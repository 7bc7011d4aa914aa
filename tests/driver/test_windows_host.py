"""Linking for Linux from Windows."""

import sys
from pathlib import Path

import pytest

from objsmith import ELFWriter, LinkError, archive, embed, link, read
from support import wine
from support.machines import ARM, X86
from support.programs import compiled, from_llvm, hello

MAIN = "define i32 @main(i32 %count) { ret i32 %count }"


@pytest.fixture
def as_on_windows(monkeypatch):
    def link_there(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "win32")
            return link(*arguments, **options)

    link([hello(X86)])  # so that nothing is first imported under the wrong name of the platform
    return link_there


def test_another_tools_object_is_refused_unless_linux_is_named(as_on_windows):
    llvm = from_llvm(X86, MAIN)
    Path("main.o").write_bytes(llvm)
    archive([hello(X86, name="greet"), "main.o"], "libmain.a")
    for item in (llvm, "main.o", read(llvm), "libmain.a", compiled(X86, "int main(void) { return 0; }")):
        inputs = [hello(X86, name="other"), item]
        with pytest.raises(LinkError, match=r'(?s)calling convention.*codemodel="small".*target="x86_64"'):
            as_on_windows(inputs)
        expected = link(inputs, glibc="2.28").to_bytes()
        assert as_on_windows(inputs, target="x86_64").to_bytes() == expected
        assert as_on_windows(inputs, glibc="2.28").to_bytes() == expected


def test_our_own_objects_and_aarch64_need_no_such_word(as_on_windows):
    hello(X86).write("hello.o")
    plain = ELFWriter()
    for inputs in (
        [hello(X86)],
        ["hello.o", embed({"text": b"abc"}, target=X86.target), plain],
        [from_llvm(ARM, MAIN)],
    ):
        assert as_on_windows(inputs).to_bytes() == link(inputs, glibc="2.28").to_bytes()


def test_windows_python_writes_the_same_bytes():
    source = "__int128 a, b; int n; double exp(); int main(void) { atexit(0); return a / b + exp(n) + stat(0, 0); }"
    for machine in (X86, ARM):
        Path(f"{machine.name}.o").write_bytes(compiled(machine, source))
    script = """if True:
        from objsmith import LinkError, link
        for name in ("x86_64", "aarch64"):
            link([f"{name}.o"], f"{name}.out", glibc="2.17")
            link([f"{name}.o"], f"{name}.so", kind="shared", target=name)
        try:
            link(["x86_64.o"])
        except LinkError as error:
            print(error.diagnostics[0].code)"""
    assert wine.python("-c", script).stdout.strip() == "unknown-convention"
    for name in (X86.name, ARM.name):
        assert Path(f"{name}.out").read_bytes() == link([f"{name}.o"], glibc="2.17").to_bytes()
        assert Path(f"{name}.so").read_bytes() == link([f"{name}.o"], kind="shared", glibc="2.28").to_bytes()
