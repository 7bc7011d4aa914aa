"""Everything that a link is asked to do, as plain values. The defaults are the safe ones."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

from objsmith.frozen import Frozen, Table, replace
from objsmith.linker.model.layout_rules import DEFAULT_LAYOUT, LayoutRules

if TYPE_CHECKING:
    from objsmith.linker.model.library import SharedLibrary
    from objsmith.targets.linker_abi import Linking
    from objsmith.targets.model import Target

Severity = Literal["error", "warning", "ignore"]


class Input(Frozen):
    """One file to link, with the positional options in force where it was named."""

    name: str  # a path; for a library, what follows -l; with `data`, a label for messages
    is_library: bool = False
    by_file_name: bool = False  # a shared library without a soname is recorded by its file name, as after -l
    data: bytes | None = None  # the file's contents, if it is in memory
    is_static: bool = False  # -Bstatic: shared libraries are not searched for, and are refused
    as_needed: bool = False
    whole_archive: bool = False
    is_raw: bool = False  # -b binary: any file, linked as data
    is_lazy: bool = False  # --start-lib: an object that is linked only if needed, like an archive member
    groups: tuple[int, ...] = ()  # a number for each --start-group that it stands in, the outermost first
    library: "SharedLibrary | None" = None  # a shared library that is given as a table, and is in no file
    statement: "Assignment | str | None" = None  # in place of a file: an assignment, or a name that EXTERN asks for
    is_main_script: bool = False  # -T: its EXTERN counts from the start of the command line


class Expression(Frozen):
    """A linker script's expression: an operator or function over operands, a symbol, or a number."""

    operator: str  # "number", "symbol", a C operator ("neg" for unary minus, "?" for ?:), or a function's name
    operands: tuple["Expression", ...] = ()
    number: int = 0
    name: str = ""  # of the symbol; or the argument of DEFINED, ADDR, SIZEOF, ALIGNOF, CONSTANT

    def symbols(self) -> list[str]:
        """Return the symbols whose values it may read. DEFINED reads no value."""
        return [self.name] if self.operator == "symbol" else [name for part in self.operands for name in part.symbols()]

    def rewritten(self, rule: "Callable[[Expression], Expression]") -> "Expression":
        """Return it with `rule` applied to each part, the innermost first."""
        return rule(replace(self, operands=tuple(part.rewritten(rule) for part in self.operands)))


class Assignment(Frozen):
    """`name = value`, from a script or --defsym."""

    name: str
    value: Expression
    where: str  # file and line, or the option
    is_provided: bool = False  # only if something refers to the name and nothing defines it
    is_hidden: bool = False


class SymbolPattern(Frozen):
    """One entry of a version script or dynamic list."""

    text: str
    where: str
    is_glob: bool = False
    is_demangled: bool = False  # it stood in extern "C++"


class VersionNode(Frozen):
    """One version of a version script; the name is empty in an anonymous script."""

    name: str
    exported: tuple[SymbolPattern, ...] = ()
    local: tuple[SymbolPattern, ...] = ()
    parents: tuple[str, ...] = ()


class LinkOptions(Table):
    """The options of one link. docs/ld.md gives each one's spelling for `ld.objsmith`."""

    inputs: tuple[Input, ...] = ()
    output: str = "a.out"  # also names the base version, and must be no input
    # A "program" is at a fixed address, and static if it uses no shared library.
    kind: Literal["program", "pie", "shared", "relocatable"] = "program"
    prefer_pie: bool = False  # make a "program" that uses a shared library a PIE, if its code allows that
    target: "Target | None" = None  # None: that of the first input
    max_threads: int | None = None  # None: one for each processor
    library_paths: tuple[str, ...] = ()  # a leading = or $SYSROOT stands for the sysroot
    default_library_paths: bool = True
    configured_library_paths: bool = True  # search the folders of /etc/ld.so.conf for libraries' dependencies
    script_library_paths: bool = True  # obey SEARCH_DIR in scripts
    sysroot: str = ""
    rpath_link: tuple[str, ...] = ()
    check_library: "Callable[[SharedLibrary], None] | None" = None  # may refuse any that the output would load

    # Symbols
    entry: str | None = None  # a symbol or a number; None: a script's ENTRY, or _start in a program
    init: str = "_init"
    fini: str = "_fini"
    undefined: tuple[str, ...] = ()
    required: tuple[str, ...] = ()  # as `undefined`, and an error if still undefined
    assignments: tuple[Assignment, ...] = ()  # `locate` collects these from the inputs
    wrapped: tuple[str, ...] = ()
    # Whether archives that came too early are searched for the names left undefined. "if_it_helps" links every
    # command line that GNU ld does: such a search waits until a name is missed, and is undone if it spoils the link.
    second_search: Literal["always", "if_it_helps", "never"] = "always"
    # Gives addresses to names that no object defines. They may be anywhere: calls go through the PLT.
    binder: Callable[[bytes, int], int | None] | None = None  # given a name and its STT_ type
    may_be_undefined: Callable[[bytes], bool] | None = None  # such a name is left to the dynamic linker
    allow_multiple_definition: bool = False
    warn_common: bool = False
    warn_once: bool = False
    warn_executable_stack: bool = False  # even though an option asks for one
    warn_text_relocations: bool = False  # even though `text_relocations` allows them
    fatal_warnings: bool = False
    demangle: bool = True
    # None: an error in a program, ignored in a shared library.
    undefined_in_objects: Severity | None = None
    undefined_in_libraries: Severity | None = None

    # Dynamic linking
    interpreter: str | None = None  # None: the target's usual one; "": none, as in a static PIE
    soname: str | None = None
    needed: tuple[str, ...] = ()  # DT_NEEDED entries to write before those of the libraries that are linked
    rpath: tuple[str, ...] = ()
    new_dtags: bool = True
    filters: tuple[str, ...] = ()
    auxiliaries: tuple[str, ...] = ()
    audit: tuple[str, ...] = ()
    depaudit: tuple[str, ...] = ()
    export_dynamic: bool = False
    exported: tuple[SymbolPattern, ...] = ()  # --export-dynamic-symbol
    dynamic_list: tuple[SymbolPattern, ...] | None = None
    dynamic_list_data: bool = False
    versions: tuple[VersionNode, ...] = ()
    undefined_version: bool = True  # a version script may name symbols that nothing defines
    default_symver: bool = False
    exclude_libs: tuple[str, ...] = ()  # archive file names, or ALL
    # "direct": functions that are not weak, and whatever the library's code reaches without the GOT.
    symbolic: Literal["none", "all", "functions", "non-weak", "non-weak-functions", "direct"] = "none"
    hash_style: Literal["gnu", "sysv", "both"] = "gnu"
    bind_now: bool = False
    dynamic_flags: int = 0  # DF_* bits
    dynamic_flags_1: int = 0  # DF_1_* bits
    text_relocations: bool = False
    copy_relocations: bool = True
    dynamic_undefined_weak: bool = True
    spare_dynamic_tags: int = 0  # DT_NULL entries after the last, for tools that edit the output
    pack_relative_relocations: bool = False

    # Contents
    gc_sections: bool = False
    gc_keep_exported: bool = False
    start_stop_gc: bool = False  # False: a reference to __start_X keeps the sections X; True: it does not
    start_stop_visibility: Literal["default", "internal", "hidden", "protected"] = "protected"
    relax: bool = True
    errata: tuple[str, ...] = ()  # to work around; those of other machines are passed over
    eh_frame_header: bool = True
    plt_unwind: bool = True
    build_id: Literal["fast", "md5", "sha1", "sha256", "uuid"] | bytes | None = None
    package_metadata: str | None = None
    strip: Literal["none", "debug", "all"] = "none"
    # Of local symbols. Temporary ones start with .L; "merged" means those of them in mergeable sections.
    discard: Literal["none", "merged", "temporary", "all"] = "merged"
    retained: tuple[bytes, ...] | None = None  # the only definitions that the symbol table lists
    emit_relocations: bool = False
    define_common: bool = False  # give common symbols space even in a relocatable output
    compress_debug: Literal["none", "zlib", "zlib-gnu", "zstd"] = "none"
    features: tuple[str, ...] = ()  # of the target ("ibt", "shstk", "bti"), set whatever the inputs say
    cleared_features: tuple[str, ...] = ()  # left unset whatever the inputs say
    guarded_plt: bool = False
    feature_reports: Mapping[str, Severity] = {}  # by feature, for an object without it
    isa_levels: tuple[str, ...] = ()

    # Layout
    layout: LayoutRules = DEFAULT_LAYOUT
    image_base: int | None = None
    section_starts: Mapping[str, int] = {}
    max_page_size: int | None = None
    common_page_size: int | None = None
    separate_code: bool | None = None  # None: as is usual on the target
    separate_segments: bool = False  # no two segments share a page of the file
    read_only_segment: bool = True
    relro: bool = True
    executable_stack: bool | None = None  # None: not executable, and an object that needs it is refused
    stack_size: int = 0
    incremental: bool = False  # leave room after each file's sections, so that a relink can patch the output

    @property
    def linking(self) -> "Linking":
        """What the linker must know of the target, once the inputs are located."""
        assert self.target and self.target.linking
        return self.target.linking

    @property
    def entry_symbol(self) -> str:
        """Where the output starts, if it defines this."""
        return self.entry or "_start"

    @property
    def wrapping(self) -> dict[str, str]:
        """What references to some names mean under --wrap."""
        return {f"__real_{name}": name for name in self.wrapped} | {name: f"__wrap_{name}" for name in self.wrapped}

    @property
    def allows_undefined(self) -> bool:
        """Whether the link succeeds even if objects use names that nothing defines."""
        return self.kind == "relocatable" or self.severity(self.undefined_in_objects) != "error"

    def severity(self, asked: Severity | None) -> Severity:
        """Return what an undefined name counts as. By default, only a shared library may have one."""
        return asked or ("ignore" if self.kind == "shared" else "error")

    @property
    def serves_libraries(self) -> bool:
        """Whether the linked libraries must find their names. Only then does GNU ld read their own dependencies."""
        return self.kind in ("program", "pie") or self.undefined_in_libraries == "error"

    @property
    def needs_dependencies(self) -> bool:
        """Whether the libraries that the linked ones depend on are read too, to see what they define and need."""
        return self.serves_libraries or bool(self.check_library)

    @property
    def has_dynamic_list(self) -> bool:
        """Whether some symbols are listed as open to preemption, and all others are not."""
        return self.dynamic_list is not None or self.dynamic_list_data
