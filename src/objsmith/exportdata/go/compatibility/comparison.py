"""What the rules share while they compare two versions, and the order in which their checks run."""

from collections import deque
from collections.abc import Callable, Iterator

from objsmith.exportdata.go.compatibility.constraints import ConstraintRules, TypeParams
from objsmith.exportdata.go.compatibility.findings import Report, Subject, Verdict, breaking
from objsmith.exportdata.go.compatibility.matching import Matcher, Partners
from objsmith.exportdata.go.compatibility.members import Members
from objsmith.exportdata.go.compatibility.scope import Scope
from objsmith.exportdata.go.compatibility.shapes import Shape

OTHER_TYPE, OTHER_SIGNATURE = breaking("its type changed"), breaking("its signature changed")

_Check = tuple[Subject, Callable[[], Verdict | None]]


class Comparison:
    """The two versions, the pairs of types found so far, and the checks that have yet to run.

    A hidden type is paired where it is first met. So types that read the same in both versions are matched at
    once, and edited ones afterwards: the blame then falls on the edit. Checks that need every pair come last.
    """

    def __init__(self, old: Scope, new: Scope) -> None:
        self.old, self.new = old, new
        self.matcher = Matcher(Members(old), Members(new))
        self.report = Report(old, new)
        self._edited: deque[_Check] = deque()
        self._last: deque[_Check] = deque()

    def expect_same(
        self, subject: Subject, old: Shape, new: Shape, otherwise: Verdict, if_so: Verdict | None = None
    ) -> None:
        """Report `if_so` if two types are the same to a client, and else `otherwise`."""
        if old is new and self.matcher.match(old, new, subject.name):
            self.report.add(subject, if_so)
        else:
            self._edited.append((subject, lambda: if_so if self.matcher.match(old, new, subject.name) else otherwise))

    def check_last(self, subject: Subject, check: Callable[[], Verdict | None]) -> None:
        """Report what `check` says, once all other types are paired."""
        self._last.append((subject, check))

    def compare_type_params(self, subject: Subject, old: TypeParams, new: TypeParams) -> bool:
        """Tell whether two lists of type parameters are as long, and if so see to their constraints."""
        if len(old.constraints) != len(new.constraints):
            self.report.add(subject, breaking("the number of type parameters changed"))
            return False
        if old.constraints:
            self.check_last(subject, lambda: ConstraintRules(self.matcher, subject.name).judge_type_params(old, new))
        return True

    def reached_types(self) -> Iterator[Partners]:
        """Yield each pair of types that the checks meet, and run the waiting checks in between, until none is left."""
        while True:
            if self.matcher.unvisited:
                yield self.matcher.unvisited.popleft()
            elif waiting := self._edited or self._last:
                subject, check = waiting.popleft()
                self.report.add(subject, check())
            else:
                return


def subject_of(pair: Partners) -> Subject:
    """Return the subject of a change to a type. A literal shows the declaration that holds it."""
    path, name = pair.name
    holder = path, name.partition(".")[0]
    return Subject(pair.name, holder, pair.new.label if pair.new.kind == "named" else holder)
