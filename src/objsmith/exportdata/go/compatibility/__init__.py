"""Comparing two versions of a Go API. A change is breaking if some client no longer compiles.

Each file imports only those below it:

    changes.py             `diff`: pairs up the packages, and runs the rules
    declaration_rules.py   packages, and what they declare
    type_rules.py          a type that clients can reach: its underlying type, and whether it is comparable
    member_rules.py        its fields and methods
    sealed.py              interfaces with unexported methods, and the types that implement them
    comparison.py          what the rules share, and the order in which their checks run
    constraints.py         type parameters
    findings.py            `Change`, with the Go source that it shows
    matching.py            which type of the new version stands for each type of the old
    members.py             the fields and methods that a type offers, promoted ones too
    type_sets.py           what an interface demands, with all that it embeds
    scope.py               one version's declarations, as shapes
    shapes.py              types with all that Go's identity ignores taken out
"""
