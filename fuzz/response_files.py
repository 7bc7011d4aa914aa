"""Response files, and the command lines that they hold."""

from objsmith.cli.ld.response import split_words
from objsmith.cli.ld.words import read_request, recognise

# These would read whichever file of this machine the mutation happens to name.
_READING_FILES = ("--just-symbols", "--version-script", "--dynamic-list", "--export-dynamic-symbol-list")


def seeds() -> list[bytes]:
    """Return command lines that use each kind of option and of quoting."""
    return [
        b"-o 'my program' \"caf\xc3\xa9 a.o\" b\\ c.o -L/lib -lm -m elf_x86_64 \\\n -pie --build-id=0x12-34",
        b"\xef\xbb\xbf-shared\r\n-soname=a.so\r\n-z\r\nmax-page-size=0x1000\r\n-zcet-report=error\r\n-sx\r\n",
        b"--push-state --as-need -Bstatic -( a.a -) --pop-state --start-lib b.o --end-lib -T s.ld -- -x",
        b"--defsym=a=b+1 -Ttext 1000 --section-start=.a=20 --image-base=0x1000 --exclude-libs a,b -r",
        b"--package-metadata=%7B%[quot]a --unresolved-symbols=ignore-all --export-dynamic-symbol 'a\\\\*'",
    ]


def check(data: bytes) -> None:
    """Read `data` as a response file, and turn its words into a link's options."""
    uses = recognise(split_words(data, "fuzz.rsp"))
    read_request(use for use in uses if use.option.name not in _READING_FILES).link_options()
