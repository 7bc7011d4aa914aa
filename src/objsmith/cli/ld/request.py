"""Gather what a command line asks for, option by option, into a link's options."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from objsmith import targets
from objsmith.cli.ld.arguments import BadOption, address, one_of
from objsmith.cli.ld.response import read_text
from objsmith.errors import Diagnostic, UsageError
from objsmith.linker.input.scripts.lexer import plain_text
from objsmith.linker.model.options import Input, LinkOptions, SymbolPattern

MAX_GROUP_DEPTH = 100
_OPTION_OF_KIND = {"pie": "-pie", "shared": "-shared", "relocatable": "-r"}
_HASHES = ("fast", "md5", "sha1", "sha256", "uuid")
_SEVERITY_OF_LEVEL = {"none": "ignore", "warning": "warning", "": "warning", "error": "error"}
_NAMED_CHARACTERS = {
    "comma": ",", "lbrace": "{", "rbrace": "}", "quot": '"', "space": " ", "lsqb": "[", "rsqb": "]",
}  # fmt: skip


class Request:
    """A command line read so far. The rows of the option table call these methods."""

    def __init__(self) -> None:
        self.where = ""  # the option at hand
        self.fields: dict[str, Any] = {}  # of LinkOptions, with lists for its tuples
        self.state: dict[str, Any] = {}  # fields of the inputs that follow
        self.switches: set[str] = set()
        self.arguments: dict[str, list[str]] = {}
        self.files_read: list[str] = []
        self._saved_states: list[dict[str, Any]] = []
        self._groups: tuple[int, ...] = ()  # each open one, by the number of inputs before it
        self._is_lazy = False

    def link_options(self) -> LinkOptions:
        """Return the link's options, with whatever depends on several of them settled."""
        fields = dict(self.fields)
        fields.update({name: tuple(value) for name, value in fields.items() if isinstance(value, list)})
        options = LinkOptions(**fields)
        self._check(options)
        last_paths = ":".join(self.arguments.get("last_paths", [])).removeprefix("P,").split(":")
        rpath = options.rpath or filter(None, os.environ.get("LD_RUN_PATH", "").split(":"))
        fields["library_paths"] = (*options.library_paths, *filter(None, last_paths))
        fields["rpath"] = tuple(dict.fromkeys(rpath))
        if not options.sysroot.strip("/"):
            fields["rpath_link"] = (
                *options.rpath_link,
                *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
            )
        if "warn_unresolved" in self.switches:
            is_program = options.kind in ("program", "pie")
            for name in ("undefined_in_objects", "undefined_in_libraries"):
                if fields.get(name, "error" if is_program else "ignore") == "error":
                    fields[name] = "warning"
        if "warn_bti" in self.switches:
            fields["feature_reports"] = {"bti": "warning", **options.feature_reports}
        if options.retained is not None and options.strip == "all":
            fields["strip"] = "debug"
        if options.kind == "relocatable" and options.strip == "all":
            # An object needs its global symbols.
            fields.update(strip="debug", discard="all")
        return LinkOptions(**fields)

    def _check(self, options: LinkOptions) -> None:
        if options.kind != "shared" and (options.filters or options.auxiliaries):
            option = "--filter" if options.filters else "--auxiliary"
            raise UsageError(Diagnostic(option, "only a shared library can be a filter", "add -shared"))
        if options.emit_relocations and options.strip == "all" and options.kind != "relocatable":
            what = "relocations need the symbol table that -s strips"
            raise UsageError(Diagnostic("--emit-relocs", what, "use -S, which strips debug information"))
        if options.retained is not None and (options.emit_relocations or options.kind == "relocatable"):
            what, hint = "relocations need their symbols", "run objcopy --keep-symbols on the output"
            raise UsageError(Diagnostic("--retain-symbols-file", what, hint))
        if options.emit_relocations and options.compress_debug == "zlib-gnu" and options.kind != "relocatable":
            what = "zlib-gnu would rename the sections that relocations are named after"
            raise UsageError(Diagnostic("--emit-relocs", what, "use --compress-debug-sections=zlib"))
        if options.executable_stack and options.warn_executable_stack and "refuse_executable_stack" in self.switches:
            what = "-z execstack makes the stack executable"
            raise UsageError(Diagnostic("--error-execstack", what, "leave out one of the two", code="executable-stack"))
        if not options.output:
            raise UsageError(Diagnostic("-o", "the file name is empty"))

    def extend(self, field: str, items: Iterable[object]) -> None:
        """Add to a field that is a tuple."""
        self.fields.setdefault(field, []).extend(items)

    def make(self, kind: str) -> None:
        """Choose the kind of output. Between -pie and -shared, the last one wins."""
        earlier = self.fields.get("kind", kind)
        if earlier != kind and "relocatable" in (earlier, kind):
            raise BadOption(f"cannot be combined with {_OPTION_OF_KIND[earlier]}", "choose one of the two")
        self.fields["kind"] = kind

    def undo_pie(self) -> None:
        """Take back -pie, but neither -shared nor -r."""
        if self.fields.get("kind") == "pie":
            del self.fields["kind"]

    def choose_target(self, name: str) -> None:
        """Choose the machine by the name of an emulation or a format."""
        if name == "binary":
            raise BadOption("not supported", "link to ELF, then run objcopy -O binary")
        # Loading a target takes time, so the likely one is tried first.
        for machine in sorted(targets.NAMES, key=lambda machine: machine not in name.replace("-", "_")):
            target = targets.by_name(machine)
            if target.linking and name in (*target.linking.emulations, target.linking.format_name):
                self.fields["target"] = target
                return
        hint = "objsmith links 64-bit little-endian x86-64 (-m elf_x86_64) and AArch64 (-m aarch64linux)"
        raise BadOption("this machine or format is not supported", hint)

    def choose_input_format(self, name: str) -> None:
        """Act on -b."""
        self.state["is_raw"] = name == "binary"
        if name not in ("default", "elf", "binary"):
            self.choose_target(name)

    def add_input(self, name: str, **kind: Any) -> None:
        """Add a file or library, under the state now in force."""
        if not name:
            raise BadOption("an input's name is empty", "check for an unset variable in the command")
        if name.startswith("@") and not kind.get("is_library") and not os.path.exists(name):
            raise BadOption(f"there is no response file '{name[1:]}'", "check the path")
        self.extend(
            "inputs",
            [Input(name=name, is_lazy=self._is_lazy, groups=self._groups, **self.state, **kind)],
        )

    def push_state(self) -> None:
        """Save the state."""
        self._saved_states.append(dict(self.state))

    def pop_state(self) -> None:
        """Restore the state that was saved last."""
        if not self._saved_states:
            raise BadOption("there is no --push-state before it")
        self.state = self._saved_states.pop()

    def start_group(self) -> None:
        """Enter a group."""
        if len(self._groups) == MAX_GROUP_DEPTH:
            raise BadOption(f"groups nest more than {MAX_GROUP_DEPTH} deep", "end each with --end-group")
        self._groups += (len(self.fields.get("inputs", ())),)

    def end_group(self) -> None:
        """Leave a group."""
        if not self._groups:
            raise BadOption("there is no --start-group before it")
        self._groups = self._groups[:-1]

    def set_lazy(self, is_lazy: bool) -> None:
        """Enter or leave --start-lib."""
        if is_lazy == self._is_lazy:
            raise BadOption("the last one has no --end-lib" if is_lazy else "there is no --start-lib before it")
        self._is_lazy = is_lazy

    def locate(self, script: str) -> str:
        """Find a script in the working folder, or in one that -L has named."""
        paths = (os.path.join(folder, script) for folder in ["", *self.fields.get("library_paths", [])])
        return next(filter(os.path.exists, paths), script)

    def add_symbols_or_rpath(self, path: str) -> None:
        """Act on -R."""
        if not os.path.isfile(path):
            self.extend("rpath", [path])
            return
        from objsmith.cli.ld.just_symbols import absolute_symbols

        self.files_read.append(path)
        self.extend("inputs", [Input(path, data=absolute_symbols(path))])

    def define(self, text: str) -> None:
        """Act on --defsym."""
        from objsmith.linker.input.scripts.parse import parse_defsym

        self.extend("inputs", [Input("", statement=parse_defsym(text), groups=self._groups)])

    def export(self, glob: str) -> None:
        """Act on --export-dynamic-symbol."""
        from objsmith.linker.input.scripts.versions import symbol_pattern

        self.extend("exported", [symbol_pattern(glob, self.where)])

    def read_patterns(self, field: str, script: str) -> None:
        """Add the patterns of a dynamic list to a field."""
        from objsmith.linker.input.scripts.versions import parse_dynamic_list

        self.extend(field, parse_dynamic_list(*self._read(script)))

    def read_versions(self, script: str) -> None:
        """Add the nodes of a version script."""
        from objsmith.linker.input.scripts.versions import parse_version_script

        self.extend("versions", parse_version_script(*self._read(script)))

    def read_retained(self, path: str) -> None:
        """Act on --retain-symbols-file."""
        self.extend("retained", plain_text(*self._read(path)).split())

    def _read(self, script: str) -> tuple[bytes, str]:
        path = self.locate(script)
        self.files_read.append(path)
        return read_text(path), path

    def list_demangled(self, *globs: str) -> None:
        """Add C++ globs to the dynamic list."""
        patterns = [SymbolPattern(glob, self.where, is_glob=True, is_demangled=True) for glob in globs]
        self.extend("dynamic_list", patterns)

    def exclude_libraries(self, text: str) -> None:
        """Act on --exclude-libs, where an archive's ".a" may be left out."""
        for name in filter(None, text.replace(":", ",").split(",")):
            self.extend("exclude_libs", [name] if name == "ALL" or name.endswith(".a") else [name, f"{name}.a"])

    def choose_build_id(self, style: str) -> None:
        """Act on --build-id."""
        if not style.startswith(("0x", "0X")):
            style = one_of({"": "fast", "tree": "sha1"}.get(style, style), *_HASHES, "0xHEX", "none")
            self.fields["build_id"] = None if style == "none" else style
            return
        given = b""
        with suppress(ValueError):
            given = bytes.fromhex(style[2:].replace("-", "").replace(":", ""))
        if not given:
            raise BadOption(f"'{style}' is not a whole number of bytes in hexadecimal")
        self.fields["build_id"] = given

    def describe(self, text: str) -> None:
        """Act on --package-metadata, whose %7B and %[comma] get JSON past the compiler's -Wl."""
        from urllib.parse import unquote

        for name, character in _NAMED_CHARACTERS.items():
            text = text.replace(f"%[{name}]", character)
        self.fields["package_metadata"] = unquote(text) or None

    def start_section(self, text: str) -> None:
        """Act on SECTION=ADDRESS."""
        section, _, start = text.rpartition("=")
        if not section:
            raise BadOption("expected SECTION=ADDRESS", "write it as in --section-start=.text=0x10000")
        self.fields.setdefault("section_starts", {})[section] = address(start)

    def choose_gcs(self, mode: str) -> None:
        """Act on -z gcs; the last one wins."""
        others = [name for name in self.fields.get("features", ()) if name != "gcs"]
        self.fields["features"] = others + ["gcs"] * (one_of(mode, "always", "implicit", "never") == "always")
        self.fields["cleared_features"] = ["gcs"] * (mode == "never")

    def report_features(self, features: Iterable[str], level: str) -> None:
        """Say how to treat an object that lacks one of `features`."""
        severity = _SEVERITY_OF_LEVEL[one_of(level, *_SEVERITY_OF_LEVEL)]
        self.fields.setdefault("feature_reports", {}).update(dict.fromkeys(features, severity))
