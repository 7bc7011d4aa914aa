"""What a function's listing says about a walk through it: where paths meet, and where the emulator needs steering."""

import re
from bisect import bisect_right
from collections import Counter

from support.step_judge.listing import Kind

STRAIGHT = (Kind.PLAIN, Kind.PADDING)
FALLS_THROUGH = (*STRAIGHT, Kind.CALL, Kind.BRANCH)
SIGNING = ("paciasp", "autiasp", "pacibsp", "autibsp", "xpaclri")
# Base, index, x86-64's factor or AArch64's shift, and displacement.
INDEXED = re.compile(r"\[(?:([a-z]\w+)(?: \+|,) )?([a-z]\w+)(?:\*(\d)|, \w+(?: #(\d))?)?(?: \+ (0x\w+))?\]")
# The register that goes into the stack pointer, or else the one that comes first.
STACK_POINTER_AND_REGISTER = re.compile(r"r?sp, (?:sp, )?([a-z]\w+)(?:, \w+)?$|(\w+), r?sp$")
# With junk these could do anything, and Unicorn takes AVX-512's `k` instructions for others.
_UNSAFE = ("rep", "div", "idiv", "syscall", "svc", "k")
_TAKES_PAGES = re.compile(r"sub r?sp, (0x1000|sp, #\w+, lsl #12)$")
_COMPUTED_STORE = re.compile(
    r"(?!call|jmp|push)\w+ \w+ ptr \[(?!r[sb]p( . [0-9]\w*)?\])|st\w+ [^[]*\[(?!(sp|x29)(, #\S+)?\])"
)


class Routes:
    """The instructions of a function and of its cold parts. All sets hold addresses."""

    def __init__(self, listing, record, chosen, skips_stores):
        self.parts, image = listing.parts_of(record), listing.image
        self.code = code = {at: one for part in self.parts for at, one in listing.instructions[part.start].items()}
        self._addresses = sorted({*code, *(part.end for part in self.parts)})
        self._number_of_address = {address: number for number, address in enumerate(self._addresses)}
        branches = {at: one.target for at, one in code.items() if one.kind in (Kind.BRANCH, Kind.JUMP)}
        fallen_into = [at + one.size for at, one in code.items() if one.kind in FALLS_THROUGH]
        arrivals = Counter([record.start, *branches.values(), *fallen_into])
        self.joins = {at for at, count in arrivals.items() if count > 1}
        self.joins |= {target for at, target in branches.items() if target <= at}
        pointed_to, named = code.keys() & image.pointed_to, code.keys() & image.named
        self.labels = pointed_to - {record.start} | named - arrivals.keys()  # where a computed goto may lead
        pads = [pad for part in self.parts for _, _, pad in part.call_sites]
        self.named = {*pointed_to, *named, *branches.values(), *pads}
        self.by_hand = set()  # what the emulator must not run
        self.sizing = set()  # what moves the stack pointer by a register, or compares the two
        self.probing_branches = set()  # those of the loops that probe the stack, which must run in full
        self.jump_after_load = {}  # for each indexed load, the indirect jump that it may feed
        self._classify(skips_stores)
        stops = {at for at, one in code.items() if one.kind not in STRAIGHT} | {part.end for part in self.parts}
        self._stops = sorted(
            stops.union(self.joins, self.labels, chosen, self.by_hand, self.sizing, self.jump_after_load)
        )

    def count_between(self, start, end):
        return self._number_of_address[end] - self._number_of_address[start]

    def count_to_stop(self, address):
        """Return how many instructions the emulator can run from an address without our help."""
        return self.count_between(address, self._stops[bisect_right(self._stops, address)])

    def before(self, address):
        """Return the addresses of the earlier instructions, the nearest first."""
        return reversed(self._addresses[: self._number_of_address[address]])

    def past_padding(self, address):
        while address in self.code and self.code[address].kind is Kind.PADDING:
            address += self.code[address].size
        return address

    def part_at(self, address):
        return next(part for part in self.parts if part.start <= address < part.end)

    def rules_at(self, address):
        return self.part_at(address).row_at(address).rules

    def _classify(self, skips_stores):
        loads, heads, compares = [], set(), False  # of the straight code before an instruction
        for address, one in self.code.items():
            if address in self.joins:
                heads = {address}
            is_left_out = skips_stores and _COMPUTED_STORE.match(str(one))
            if is_left_out or one.mnemonic.startswith((*SIGNING, *_UNSAFE)):
                self.by_hand.add(address)
            elif one.mnemonic in ("cmp", "sub", "mov") and STACK_POINTER_AND_REGISTER.match(one.operands):
                if one.mnemonic != "cmp" or self._is_near_probe(address):
                    self.sizing.add(address)
                    compares |= one.mnemonic == "cmp"
            elif "[" in one.operands and (found := INDEXED.search(one.operands)) and (found[1] or found[3]):
                loads.append(address)
            if one.kind is Kind.INDIRECT_JUMP:
                self.jump_after_load |= dict.fromkeys(loads, address)
            if one.kind is Kind.BRANCH and compares:
                self.probing_branches.add(address)
                self.joins -= {one.target} if one.target < address else heads
            if one.kind not in STRAIGHT:
                loads, heads, compares = [], set(), False

    def _is_near_probe(self, address):
        number = self._number_of_address[address]
        near = self._addresses[max(number - 4, 0) : number + 5]
        return any(_TAKES_PAGES.match(str(self.code.get(at))) for at in near)
