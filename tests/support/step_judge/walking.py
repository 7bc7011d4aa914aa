"""Drive the emulator along every path through a function, and try a record's rules on the way.

Branches are taken both ways, jump tables to each entry, and calls on to their landing pads too. One path to an
instruction is not enough: "rbx is unchanged" may be true on one and false on another. So where paths meet, the walk
goes on whenever a rule fails that held on all earlier arrivals.
"""

import re
from bisect import bisect_right
from collections import Counter

from support.step_judge.listing import Kind
from support.step_judge.machine import BOTTOM, JUNK, TOP
from support.step_judge.tables import CFA

_STRAIGHT = (Kind.PLAIN, Kind.PADDING)
_SIGNING = ("paciasp", "autiasp", "pacibsp", "autibsp", "xpaclri")
_UNSAFE_WITH_JUNK = ("rep", "div", "idiv", "syscall", "svc")
_STACK_PROBES = ("__rust_probestack",)  # they keep all registers
_INDEXED = re.compile(r"\[(?:([a-z]\w+)(?: \+|,) )?([a-z]\w+)(?:\*(\d)|, \w+(?: #(\d))?)?(?: \+ (0x\w+))?\]")
_STACK_POINTER_AND_REGISTER = re.compile(r"r?sp, (?:sp, )?([a-z]\w+)(?:, \w+)?$|(\w+), r?sp$")
_SIZE_OF_LOAD = {"ldrb ": 1, "ldrh ": 2, "ldrsw ": 4, "ldr w": 4, "ldr x": 8, "dword ": 4, "qword ": 8}
_TAKES_PAGES = re.compile(r"sub r?sp, (0x1000|sp, #\w+, lsl #12)$")
_COMPUTED_STORE = re.compile(r"\w+ \w+ ptr \[(?!r[sb]p( . [0-9]\w*)?\])|st\w+ [^[]*\[(?!(sp|x29)(, #\S+)?\])")
_MOST_STEPS = 200_000


class Walk:
    """Try `ours` at the `chosen` addresses. `theirs` is the compiler's record for the same function.

    A steered branch can let an index out of its array's bounds. If that has overwritten a saved register, walk again
    with `skips_stores`, which leaves out those at no fixed distance from the stack pointer or the frame pointer.
    """

    def __init__(self, machine, listing, theirs, ours, chosen, skips_stores=False):
        self._machine, self._listing, self._theirs, self._ours, self._chosen = machine, listing, theirs, ours, chosen
        self._parts = listing.parts_of(theirs)
        self._code = {at: one for part in self._parts for at, one in listing.instructions[part.start].items()}
        self._rules = {rule for record in (ours, *self._parts) for row in record.rows for rule in row.rules}
        bases = {rule.argument[0] for rule in self._rules if rule.register == CFA and rule.kind == "from"}
        holders = {rule.argument for rule in self._rules if rule.kind == "in"}
        self._spoiled = (bases | holders) - {machine.sp, *machine.preserved}
        self._held_at_join, self._cases_of_jump, self._probed = {}, {}, set()
        self._pending, self._after_last_calls, self._visited = [(theirs.start, machine.on_entry)], {}, set()
        self._find_stops(skips_stores)
        self.reached = set()  # of the chosen addresses
        self.wrong, self.theirs_wrong = {}, {}  # the rules that failed, by address
        self._last_calls = set()  # those that never return
        self._has_indirect_jump = False
        self._has_lost_jump = False  # one inside the frame, whose destinations were not found
        self._landings, self._disputed_landings = set(), set()  # the stack pointers with which pads are entered
        self.is_complete = self._run()
        # gcc leaves its count of pushed bytes stale at calls that cannot throw, so other calls must settle a dispute.
        for address, sp in self._disputed_landings:
            if sp not in self._landings:
                self.wrong.setdefault(address, "its landing pad would get the wrong stack pointer")

    def _find_stops(self, skips_stores):
        """Find where paths meet, and the other instructions that the emulator must not just run through."""
        image, code = self._listing.image, self._code
        arrivals = Counter(one.target for one in code.values() if one.kind in (Kind.BRANCH, Kind.JUMP))
        pads = {pad for part in self._parts for _, _, pad in part.call_sites}
        self._named = {at for at in code if at in image.pointed_to or at in image.named} | arrivals.keys() | pads
        arrivals.update(at + one.size for at, one in code.items() if one.kind in (*_STRAIGHT, Kind.CALL, Kind.BRANCH))
        arrivals[self._theirs.start] += 1
        self._joins = {at for at, count in arrivals.items() if count > 1}
        self._joins |= {one.target for at, one in code.items() if one.target in code and one.target <= at}
        # Where a computed goto may lead.
        self._labels = {at for at in code if at in image.pointed_to or at in image.named} - arrivals.keys()
        self._labels |= {at for at in code if at in image.pointed_to} - {self._theirs.start}
        self._addresses = sorted({*code, *(part.end for part in self._parts)})
        self._number_of_address = {address: number for number, address in enumerate(self._addresses)}
        self._jump_after_load, self._special, self._probing_branches = {}, {}, set()
        loads, heads, compares = [], set(), False  # of the straight code before an instruction
        for address, one in code.items():
            if address in self._joins:
                heads = {address}
            if one.mnemonic.startswith((*_SIGNING, *_UNSAFE_WITH_JUNK)) or (
                skips_stores and _COMPUTED_STORE.match(str(one))
            ):
                self._special[address] = self._step_by_hand
            elif one.mnemonic in ("cmp", "sub", "mov") and _STACK_POINTER_AND_REGISTER.match(one.operands):
                if one.mnemonic != "cmp" or self._is_near_probe(address):
                    self._special[address] = self._step_with_stack_pointer
                    compares |= one.mnemonic == "cmp"
            elif "[" in one.operands and (found := _INDEXED.search(one.operands)) and (found[1] or found[3]):
                loads.append(address)
            if one.kind is Kind.INDIRECT_JUMP:
                self._jump_after_load |= dict.fromkeys(loads, address)
            if one.kind is Kind.BRANCH and compares:  # it ends a loop that probes the stack, which must run in full
                self._probing_branches.add(address)
                self._joins -= {one.target} if one.target < address else heads
            if one.kind not in _STRAIGHT:
                loads, heads, compares = [], set(), False
        stops = {at for at, one in code.items() if one.kind not in _STRAIGHT} | {part.end for part in self._parts}
        self._stops = sorted(
            stops | self._joins | self._labels | self._chosen | self._special.keys() | self._jump_after_load.keys()
        )

    def _is_near_probe(self, address):
        number = self._number_of_address[address]
        near = self._addresses[max(number - 4, 0) : number + 5]
        return any(_TAKES_PAGES.match(str(self._code.get(at))) for at in near)

    def is_dead(self, address):
        """Tell whether nothing can lead to an instruction that the walk did not reach.

        Then no branch, table or relocation names it or any instruction between it and the last one that goes no
        further: a jump, a return, a trap, or a call that never returns.
        """
        if not self.is_complete or self._has_lost_jump:
            return False
        if self._code[address].kind not in (Kind.PADDING, Kind.TRAP) and self._has_indirect_jump:
            return False
        for earlier in reversed(self._addresses[: self._number_of_address[address]]):
            if address in self._named:
                return False
            if self._code[earlier].kind not in (*_STRAIGHT, Kind.CALL, Kind.BRANCH) or earlier in self._last_calls:
                return True
            address = earlier
        return False

    def _run(self):
        machine, address = self._machine, None
        for _ in range(_MOST_STEPS):
            if address is None:
                if not self._pending and not self._resume_after_last_call():
                    return True
                address, snapshot = self._pending.pop()
                machine.restore(snapshot)
            self._held = None
            self._visited.add(address)
            if address in self._chosen:
                self._judge(address, address)
            address, *others = self._step(address) or [None]
            if others:
                snapshot = machine.save()
                self._pending += [(other, snapshot) for other in others]
        return False

    def _resume_after_last_call(self):
        """Go on after a call that never returns, if nothing else led there: the compiler did not know what we do."""
        for address in sorted(self._after_last_calls, key=lambda at: (self._past_padding(at) in self._joins, at)):
            snapshot, landing = self._after_last_calls.pop(address), self._past_padding(address)
            if landing not in self._visited and self._code[landing].kind is not Kind.TRAP:
                self._pending.append((address, snapshot))
                return True
        return False

    def _past_padding(self, address):
        while address in self._code and self._code[address].kind is Kind.PADDING:
            address += self._code[address].size
        return address

    def _holding(self):
        """Return the rules that hold now; and the stack pointer, on which later ones may depend."""
        if self._held is None:
            self._held = self._machine.holding(self._rules) | {self._machine[self._machine.sp]}
        return self._held

    def _judge(self, address, looked_up):
        """Try the rows for one address, and note their faults under that of the instruction."""
        self.reached.add(address)
        ours, theirs = self._ours.row_at(looked_up).rules, self._theirs.row_at(looked_up).rules
        held = self._machine.holding(ours | theirs)
        for rules, wrong in ((ours, self.wrong), (theirs, self.theirs_wrong)):
            if failed := rules - held:
                wrong.setdefault(address, ", ".join(sorted(map(str, failed))))

    def _is_news(self, address, is_join=False):
        """Tell whether to go on at an address with the present state."""
        if address not in self._code:
            return False
        if not is_join and address not in self._joins:
            return True
        before = self._held_at_join.get(address)
        if before is not None and before <= self._holding():
            return False
        self._held_at_join[address] = self._holding() if before is None else before & self._holding()
        return True

    def _row_at(self, address):
        return self._part_at(address).row_at(address)

    def _part_at(self, address):
        return next(part for part in self._parts if part.start <= address < part.end)

    def _is_possible(self, source, destination):
        """Tell whether the compiler allows for a step that the code alone does not prove, such as a call's return.

        It does not if its own rules hold before the step and fail after it.
        """
        if (destination := self._past_padding(destination)) not in self._code:
            return False
        before, after = self._row_at(source).rules, self._row_at(destination).rules
        return before == after or after - before <= self._holding()

    def _step(self, address):
        """Run one instruction, or some straight code. Return the addresses at which to go on."""
        one = self._code[address]
        if address in self._jump_after_load:
            self._try_table(address, one)
        if address in self._special:
            return self._special[address](address, one)
        if one.kind in _STRAIGHT:
            stop = self._stops[bisect_right(self._stops, address)]
            following = [self._machine.run(address, self._number_of_address[stop] - self._number_of_address[address])]
        elif address in self._probing_branches:
            following = [self._machine.run(address)]
        elif one.kind is Kind.CALL:
            following = self._step_over_call(address, one)
        elif one.kind is Kind.INDIRECT_JUMP:
            return self._step_indirectly(address)
        else:
            following = {Kind.BRANCH: [address + one.size, one.target], Kind.JUMP: [one.target]}.get(one.kind, [])
        return [at for at in following if self._is_news(at)]

    def _step_by_hand(self, address, one):
        if one.mnemonic in _SIGNING:
            self._machine.sign(one.mnemonic)
        elif one.mnemonic != "svc":  # capstone says that it writes x30
            self._machine.skip(address)
        return [at for at in [address + one.size] if self._is_news(at)]

    def _step_with_stack_pointer(self, address, one):
        """Keep a junk size from sending the stack pointer astray, or a probing loop from ending."""
        machine, found = self._machine, _STACK_POINTER_AND_REGISTER.match(one.operands)
        register, sp = found[1] or found[2], machine[machine.sp]
        if one.mnemonic == "sub" and found[1]:
            if machine[register] >= (sp - BOTTOM) // 2:
                machine[register] = 64
        elif (one.mnemonic == "cmp" or found[1]) and not BOTTOM < machine[register] <= TOP:
            machine[register] = sp - 64 * (one.mnemonic == "mov")
        return [at for at in [machine.run(address)] if self._is_news(at)]

    def _step_over_call(self, address, one):
        machine, following = self._machine, address + one.size
        callee = machine[one.operands] if machine.has(one.operands) else one.target
        if not any(name.endswith(_STACK_PROBES) for name in self._listing.image.names.get(callee, ())):
            machine.return_from_call(self._spoiled)
        if address in self._chosen:  # from the callee, an unwinder looks up the call's last byte
            self._judge(address, following - 1)
        if (pad := self._part_at(address).pad_for(following - 1)) is not None:
            pushed, sp = self._row_at(address).pushed, machine[machine.sp]
            if address in self._chosen and (popped := self._ours.row_at(following - 1).pushed) != pushed:
                self._disputed_landings.add((address, sp + popped))
            else:
                self._landings.add(sp + pushed)
            machine[machine.sp] = sp + pushed
            if self._is_possible(address, pad) and self._is_news(pad, is_join=True):
                self._pending.append((pad, machine.save()))
            machine[machine.sp], self._held = sp, None if pushed else self._held
        if self._is_possible(address, following):
            if callee not in self._listing.never_returning:
                return [following]
            self._after_last_calls[following] = machine.save()
        self._last_calls.add(address)
        return []

    def _step_indirectly(self, address):
        register, self._has_indirect_jump = self._code[address].operands, True
        held = {self._machine[register]} & self._code.keys() if self._machine.has(register) else set()
        cases = self._cases_of_jump.get(address) or self._labels | held - {self._theirs.start}
        cases = [at for at in sorted(cases) if self._is_possible(address, at)]
        if not cases and not self._theirs.rows[0].rules <= self._holding():
            self._has_lost_jump = True
        self._named.update(cases)
        return [at for at in cases if self._is_news(at, is_join=True)]

    def _try_table(self, address, one):
        """If an instruction loads from a jump table, run on to the jump with each index, and note the destinations."""
        machine, image, jump = self._machine, self._listing.image, self._jump_after_load[address]
        base, index, factor, shift, displacement = _INDEXED.search(one.operands).groups()
        size = next((size for word, size in _SIZE_OF_LOAD.items() if word in str(one)), None)
        if not size or not machine.has(index) or (base and not machine.has(base)):
            return
        if base and machine[index] in image.named:
            base, index = index, base
        table = (machine[base] if base else 0) + int(displacement or "0", 0)
        if table not in image.named or (address, table) in self._probed:
            return
        self._probed.add((address, table))
        end = next(at for at in range(table + 1, table + JUNK) if at in image.named)
        scale, snapshot, cases = int(factor or 1) << int(shift or 0), machine.save(), set()
        for entry in range((end - table) // size):
            machine[index] = entry * size // scale
            if address == jump:
                cases.add(image.number(table + entry * size, size))
            elif machine.has(self._code[jump].operands):
                machine.run(address, self._number_of_address[jump] - self._number_of_address[address])
                cases.add(machine[self._code[jump].operands])
            machine.restore(snapshot)
        if len(cases) > 1:
            self._cases_of_jump.setdefault(jump, set()).update(cases & self._code.keys())
