"""Comparing two versions of a Go API, and judging whether each change can stop a client from compiling.

changes.py        `diff`: pairs up the packages, and returns what `verdicts` finds
verdicts.py       the rules for packages, declarations and types
member_rules.py   the rules for fields and methods
constraints.py    the rules for type parameters
report.py         `Change`, with the Go source that it shows
matching.py       which type of the new version stands for each type of the old
members.py        the fields and methods that a type offers, promoted ones too
type_sets.py      what an interface demands, with all that it embeds
scope.py          one version's declarations, as shapes
shapes.py         types with all that Go's identity ignores taken out
"""
