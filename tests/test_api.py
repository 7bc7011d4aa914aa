"""The public calls fit together."""

import ast
import inspect
import platform
import sys
import sysconfig

import pytest

import objsmith
from objsmith import AARCH64, WINDOWS_X86_64, X86_64, FormatError, LoadError, ObjectWriter, UsageError, exportdata, read
from support.machines import HOST
from support.programs import constant, hello


def test_what_is_read_from_a_writer_keeps_its_source():
    file = read(hello(HOST))
    assert (file.name, file.source) == ("<hello.toy>", "hello.toy")
    assert read(file.to_bytes()).source == "hello.toy"
    assert read(constant(HOST, "f", 0)).source is None
    with pytest.raises(objsmith.LinkError, match=r"(?s)<hello.toy>.*<hello.toy, input 2>"):
        objsmith.link([file, file])


@pytest.mark.parametrize("source", ["s\x1b.toy", "tab\t.toy", "caf\udce9.toy"])
def test_a_source_may_have_any_file_name(source):
    assert read(ObjectWriter(X86_64, source=source)).source == source


def test_export_data_goes_in_and_out_of_a_writer():
    encoder = exportdata.Encoder()
    encoder.public_root.string("module")
    for blob in (encoder, encoder.finish(), encoder.to_bytes()):
        obj = ObjectWriter(X86_64, source="m.toy")
        with pytest.raises(FormatError, match=r"<m\.toy>: holds no export data"):
            exportdata.read(obj)
        with pytest.raises(UsageError, match="not bytes"):
            obj.export_data(3)
        obj.export_data(blob)
        assert exportdata.read(obj).public_root().string() == "module"
        assert read(obj).export_data == obj.exported == encoder.to_bytes()
    with pytest.raises(FormatError, match=r"an ELF file\n.*objsmith.read\(\)"):
        exportdata.read(obj.to_bytes())


@pytest.mark.parametrize(("count", "label"), [(1, "<0>"), (2, "<0> and <1>"), (4, "<0> and 3 more")])
def test_a_module_is_named_after_all_its_inputs(count, label):
    module = objsmith.load([ObjectWriter(objsmith.host_target(), source=str(number)) for number in range(count)])
    with pytest.raises(LoadError, match=f"^{label}: the module does not define 'absent'"):
        module.function("absent", None)


def test_targets_by_name_and_of_the_host(monkeypatch):
    assert objsmith.host_target() is (WINDOWS_X86_64 if sys.platform == "win32" else HOST.target)
    names = ["x86_64", "AMD64", "aarch64", "arm64", AARCH64, "Windows-x86_64", "win64"]
    assert list(map(objsmith.target_named, names)) == [X86_64] * 2 + [AARCH64] * 3 + [WINDOWS_X86_64] * 2
    with pytest.raises(UsageError, match=r"'model' is no target\n.*x86_64 or aarch64"):
        objsmith.target_named("model")
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "riscv64")
    with pytest.raises(UsageError, match="no target for this machine, which is riscv64"):
        objsmith.host_target()


@pytest.mark.parametrize("package", [objsmith, exportdata, exportdata.go], ids=lambda package: package.__name__)
def test_type_checkers_see_the_names_that_there_are(package):
    tree = ast.parse(inspect.getsource(package))
    declared = {alias.asname for alias in ast.walk(tree) if isinstance(alias, ast.alias) and alias.asname == alias.name}
    assert declared == set(package.__all__)
    assert all(hasattr(package, name) for name in declared)
