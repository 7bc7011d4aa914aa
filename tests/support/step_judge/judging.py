"""Judge, for one object, the records that objsmith derives and what it says of given ones."""

import random
from collections import Counter
from itertools import pairwise

from support.step_judge import rewriting
from support.step_judge.image import Image
from support.step_judge.listing import Kind, Listing
from support.step_judge.machine import machine_for
from support.step_judge.tables import read_records
from support.step_judge.walking import Walk

# The headings that must stay empty.
FAILURES = ("derived wrongly", "not reached", "refused wrongly")


class Verdict:
    """Counts, and a line for each function that someone may want to look at."""

    def __init__(self):
        self.counts = Counter()
        self.lines = []  # each is a heading, which is also counted, and a text

    def note(self, heading, text):
        self.counts[heading] += 1
        self.lines.append((heading, text))

    def under(self, *headings):
        return [f"{heading}: {text}" for heading, text in self.lines if heading in headings]


class Compiled:
    """An object from a compiler, with its own records."""

    def __init__(self, data):
        self.data, self.image = data, Image(data)
        self.records = read_records(self.image)
        self.listing = Listing(self.image, self.records)
        self.called = [one for one in self.records.values() if one.is_called and self.listing.is_understood(one)]

    def differences(self, theirs, ours):
        """Return the addresses of the instructions at which two records differ in any way."""
        instructions, found = self.listing.instructions[theirs.start], set()
        call_ending_at = {at + one.size - 1: at for at, one in instructions.items() if one.kind is Kind.CALL}
        for start, end in pairwise(sorted({*theirs.addresses, *ours.addresses, theirs.end})):
            first, second = ours.row_at(start), theirs.row_at(start)
            if first != second:
                calls = [call_ending_at[at] for at in call_ending_at.keys() & range(start, end)]
                if first.rules != second.rules:
                    found.update(calls, instructions.keys() & range(start, end))
                found.update(filter(theirs.pad_for, calls))  # what is pushed counts only where an exception may land
        return found

    def walk(self, theirs, ours, chosen, has_signals=True):
        machine = machine_for(self.image.is_arm, has_signals)
        machine.load(self.image)
        walk = Walk(machine, self.listing, theirs, ours, chosen)
        if walk.theirs_wrong:
            careful = Walk(machine, self.listing, theirs, ours, chosen, skips_stores=True)
            return min(walk, careful, key=lambda one: len(one.theirs_wrong) + len(walk.reached - one.reached))
        return walk

    def describe(self, record, what_of_address):
        """Say what is the matter at the first of some instructions."""
        address = min(what_of_address)
        instruction = self.listing.instructions[record.start].get(address)
        others = f", and at {len(what_of_address) - 1} more" * (len(what_of_address) > 1)
        return f"{record.name}+{address - record.start:#x} ({instruction}): {what_of_address[address]}{others}"


def judge_derived(compiled, verdict, sampled=0.0, seed=0):
    """Step to each instruction at which the records differ; and to all, in a `sampled` share of the functions."""
    try:
        derived, declined = rewriting.derive(compiled.image, compiled.records)
    except ValueError as error:
        verdict.note("refused wrongly", f"the object with {compiled.called[0].name}: {error}")
        return
    rng, counts = random.Random(seed), verdict.counts
    counts["unknown to capstone"] += sum(one.is_called for one in compiled.records.values()) - len(compiled.called)
    for theirs in compiled.called:
        instructions, is_sampled = compiled.listing.instructions[theirs.start], rng.random() < sampled
        counts.update({"functions": 1, "instructions": len(instructions)})
        if (ours := derived.get(theirs.start)) is None:
            verdict.note("declined", f"{theirs.name}: {declined[theirs.start]}")
            continue
        differing = compiled.differences(theirs, ours)
        if not differing and not is_sampled:
            continue
        walk = compiled.walk(theirs, ours, set(instructions) if is_sampled else differing)
        counts.update({"differing": len(differing), "differing, stepped": len(differing & walk.reached)})
        counts["equal, stepped"] += len(walk.reached - differing)
        if is_sampled:
            counts["equal, not reached"] += sum(
                not walk.is_dead(at) for at in instructions.keys() - walk.reached - differing
            )
        dead = set(filter(walk.is_dead, differing - walk.reached))
        counts.update(f"differing, dead {instructions[at].kind.name.lower()}" for at in dead)
        lost = dict.fromkeys(differing - walk.reached - dead, "no path was found")
        lost |= {} if walk.is_complete else {theirs.start: "the walk did not end"}
        for heading, found in (
            ("derived wrongly", walk.wrong),
            ("compiler wrong", walk.theirs_wrong),
            ("not reached", lost),
        ):
            if found:
                verdict.note(heading, compiled.describe(theirs, found))


def judge_given(compiled, verdict, damaged=0.0, seed=0):
    """Step to each finding in the compiler's own rows. Then damage a share of the others, and step to what changed."""
    rng, own_rows = random.Random(seed), rewriting.rows_of(compiled.data, compiled.image)
    own_rows = {theirs.start: own_rows[theirs.start] for theirs in compiled.called}
    _, findings = rewriting.check(compiled.image, compiled.records, own_rows)
    damaged_rows = {}
    for theirs in compiled.called:
        if finding := findings.get(theirs.start):
            is_wrong = compiled.walk(theirs, theirs, {theirs.start + finding["offset"]}).theirs_wrong
            verdict.note("refused rightly" if is_wrong else "refused wrongly", f"{theirs.name}: {finding['message']}")
        elif rng.random() < damaged:
            damaged_rows[theirs.start] = rewriting.damage(own_rows[theirs.start], theirs.end - theirs.start, rng)
    if not damaged_rows:
        return
    records, findings = rewriting.check(compiled.image, compiled.records, damaged_rows)
    for start, record in records.items():
        theirs, finding = compiled.records[start], findings.get(start)
        # A popped register's old rule may pass, although a signal could overwrite its slot.
        wrong = compiled.walk(theirs, record, compiled.differences(theirs, record), has_signals=bool(finding)).wrong
        if finding and not wrong:
            verdict.note("refused wrongly", f"{theirs.name}, with changed rows: {finding['message']}")
        elif wrong and not finding:
            verdict.note("damage missed", compiled.describe(theirs, wrong))
        else:
            verdict.counts["damage caught" if wrong else "damage harmless"] += 1
