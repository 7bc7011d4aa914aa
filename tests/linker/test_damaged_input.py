import pytest

from objsmith import X86_64, ObjectWriter, ObjsmithError, Ref, archive, link, read
from support.fuzzing import check_mutations
from support.tools import need, run


def test_mutated_objects_and_libraries_link_or_are_refused():
    check_mutations("link", 400)


def jumping(name, target=None):
    obj = ObjectWriter(X86_64)
    obj.function(name, b"\xe9\0\0\0\0" if target else b"\xc3", refs=[(1, Ref.CALL, target)] if target else [])
    return obj.to_bytes()


def test_a_damaged_archive_member_matters_only_if_it_is_needed(tmp_path):
    members = {f"{number}.o": jumping(f"f{number}") for number in range(40)}
    archive(members, tmp_path / "a.a")
    library = (tmp_path / "a.a").read_bytes()
    for number in 0, 7, 8, 39:
        whole = members[f"{number}.o"]
        library = library.replace(whole, whole[:62] + b"\x77\0" + whole[64:])  # e_shstrndx

    def linked(wanted):
        return read(link([jumping("user", wanted), library], kind="relocatable").to_bytes())

    assert {symbol.name for symbol in linked("f9").symbols if symbol.type == "func"} == {"user", "f9"}
    with pytest.raises(ObjsmithError, match=r"\(8\.o\): section names are in section 119"):
        linked("f8")


@pytest.mark.parametrize("fault", ["cannot read", "section headers"])
def test_a_thin_archives_missing_or_damaged_member_matters_only_if_it_is_needed(fault, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.o").write_bytes(jumping(name))
    run(need("ar", "binutils"), "rcsT", "thin.a", "a.o", "b.o", "c.o", cwd=tmp_path)
    (tmp_path / "a.o").unlink()
    if fault != "cannot read":
        (tmp_path / "a.o").write_bytes(jumping("a")[:-1])
    linked = link([jumping("user", "c"), tmp_path / "thin.a"], kind="relocatable")
    assert {symbol.name for symbol in read(linked.to_bytes()).symbols if symbol.type == "func"} == {"user", "c"}
    with pytest.raises(ObjsmithError, match=rf"thin\.a\(a\.o\): .*{fault}"):
        link([jumping("user", "a"), tmp_path / "thin.a"], kind="relocatable")
