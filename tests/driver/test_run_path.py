"""A program finds its own libraries when it runs, from any folder and with no LD_LIBRARY_PATH."""

import os
import shutil
from pathlib import Path

import pytest

from objsmith import UsageError, link
from objsmith.cli.main import main
from support.linking import Elf
from support.machines import X86
from support.programs import calling, constant
from support.tools import run


@pytest.fixture
def user():
    for folder in ("app/bin", "app/lib"):
        os.makedirs(folder)
    link([constant(X86, "answer", 42)], "app/lib/libq.so", kind="shared", glibc="2.17")
    return calling(X86, "main", "answer")


def run_path_of(path):
    return Elf(X86, path).dynamic.get("RUNPATH", [])


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("output", "folder"), [("app/bin/p", "$ORIGIN/../lib"), ("app/lib/p", "$ORIGIN"), ("app/p", "$ORIGIN/lib")]
)
def test_a_relative_folder_moves_with_the_program(user, by_name, output, folder):
    if by_name:
        link([user], output, libraries=["q"], library_paths=["app/lib"], glibc="2.17")
    else:
        link([user, "app/lib/libq.so"], output, glibc="2.17")
    assert run_path_of(output) == [folder]
    os.rename("app", "moved")
    run(os.path.abspath(output.replace("app", "moved")), cwd="/", status=42)


@pytest.mark.skipif(os.name == "nt", reason="it makes a symbolic link")
def test_a_library_finds_its_own_library(user):
    link([calling(X86, "relay", "answer"), "app/lib/libq.so"], "app/librelay.so", kind="shared", glibc="2.17")
    os.symlink("app/bin", "shortcut")
    link([calling(X86, "main", "relay"), "app/librelay.so"], "shortcut/p", glibc="2.17")
    run(os.path.abspath("shortcut/p"), cwd="/", status=42)


@pytest.mark.skipif(os.name == "nt", reason="a link there is always for another machine")
def test_an_absolute_folder_is_recorded_only_for_this_machine(user):
    options = {"libraries": ["q", "m"], "library_paths": [Path("app/lib").absolute()]}
    link([user], **options).write("app/bin/p")
    assert run_path_of("app/bin/p") == [os.path.abspath("app/lib")]
    run("app/bin/p", status=42)
    link([user], "app/bin/p", glibc="2.17", **options)
    assert run_path_of("app/bin/p") == []


@pytest.mark.parametrize(("options", "expected"), [(["--no-rpath"], []), (["--rpath", "/opt/q"], ["/opt/q"])])
def test_the_callers_choice_stands_alone(user, options, expected):
    user.write("user.o")
    assert main(["link", "user.o", "-lq", "-Lapp/lib", "--glibc", "2.17", *options]) == 0
    assert run_path_of("a.out") == expected


def test_a_systems_folders_are_not_recorded(user):
    link([user], "p", libraries=["q"], library_paths=["app/lib"], sysroot="app", glibc="2.17")
    assert run_path_of("p") == []
    Path("app/lib/libc.so.6").touch()
    link([user], "p", libraries=["q"], library_paths=["app/lib"], glibc="2.17")
    assert run_path_of("p") == []


def test_a_folder_that_a_run_path_cannot_name(user):
    shutil.copytree("app/lib", "$LIB")
    with pytest.raises(UsageError, match="special in a run path"):
        link([user, "$LIB/libq.so"], "p", glibc="2.17")
