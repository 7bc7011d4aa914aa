"""Drive the emulator along every path through a function, and try a record's rules on the way.

Branches are taken both ways, jump tables to each entry, and calls on to their landing pads too. One path to an
instruction is not enough: "rbx is unchanged" may be true on one and false on another. So where paths meet, the walk
goes on whenever a rule fails that held on all earlier arrivals.
"""

from support.step_judge.listing import Kind
from support.step_judge.machine import BOTTOM, JUNK, TOP
from support.step_judge.routes import FALLS_THROUGH, INDEXED, SIGNING, STACK_POINTER_AND_REGISTER, STRAIGHT, Routes
from support.step_judge.tables import CFA

_STACK_PROBES = ("__rust_probestack",)  # they keep all registers
_SIZE_OF_LOAD = {"ldrb ": 1, "ldrh ": 2, "ldrsw ": 4, "ldr w": 4, "ldr x": 8, "dword ": 4, "qword ": 8}
_MOST_STEPS = 200_000


class Walk:
    """Try `ours` at the `chosen` addresses. `theirs` is the compiler's record for the same function.

    A steered branch can let an index out of its array's bounds. If that has overwritten a saved register, walk again
    with `skips_stores`, which leaves out those at no fixed distance from the stack pointer or the frame pointer.
    """

    def __init__(self, machine, listing, theirs, ours, chosen, skips_stores=False):
        self._machine, self._listing, self._theirs, self._ours, self._chosen = machine, listing, theirs, ours, chosen
        self._routes = Routes(listing, theirs, chosen, skips_stores)
        self._code = self._routes.code
        self._rules = {rule for record in (ours, *self._routes.parts) for row in record.rows for rule in row.rules}
        bases = {rule.argument[0] for rule in self._rules if rule.register == CFA and rule.kind == "from"}
        holders = {rule.argument for rule in self._rules if rule.kind == "in"}
        self._spoiled = (bases | holders) - {machine.sp, *machine.preserved}
        self._held_at_join, self._cases_of_jump, self._probed = {}, {}, set()
        self._pending, self._after_last_calls, self._visited = [(theirs.start, machine.on_entry)], {}, set()
        self.reached = set()  # of the chosen addresses
        self.wrong, self.theirs_wrong = {}, {}  # the rules that failed, by address
        self._last_calls = set()  # those that never return
        self._has_indirect_jump = False
        self._has_lost_jump = False  # one inside the frame, whose destinations were not found
        self._landings, self._disputed_landings = {}, set()  # the stack pointers with which each pad is entered
        self.is_complete = self._run()
        # gcc leaves its count of pushed bytes stale at calls that cannot throw, so other calls must settle a dispute.
        for address, pad, sp in self._disputed_landings:
            if sp not in (self._landings.get(pad) or set().union(*self._landings.values())):
                self.wrong.setdefault(address, "its landing pad would get the wrong stack pointer")

    def is_dead(self, address):
        """Tell whether nothing can lead to an instruction that the walk did not reach.

        Then no branch, table or relocation names it or any instruction between it and the last one that goes no
        further: a jump, a return, a trap, or a call that never returns.
        """
        if not self.is_complete or self._has_lost_jump:
            return False
        if self._code[address].kind not in (Kind.PADDING, Kind.TRAP) and self._has_indirect_jump:
            return False
        for earlier in self._routes.before(address):
            if address in self._routes.named:
                return False
            if self._code[earlier].kind not in FALLS_THROUGH or earlier in self._last_calls:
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
        for address in sorted(
            self._after_last_calls, key=lambda at: (self._routes.past_padding(at) in self._routes.joins, at)
        ):
            snapshot, landing = self._after_last_calls.pop(address), self._routes.past_padding(address)
            if landing not in self._visited and self._code[landing].kind is not Kind.TRAP:
                self._pending.append((address, snapshot))
                return True
        return False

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
        if not is_join and address not in self._routes.joins:
            return True
        before = self._held_at_join.get(address)
        if before is not None and before <= self._holding():
            return False
        self._held_at_join[address] = self._holding() if before is None else before & self._holding()
        return True

    def _is_possible(self, source, destination):
        """Tell whether the compiler allows for a step that the code alone does not prove, such as a call's return.

        It does not if its own rules hold before the step and fail after it.
        """
        if (destination := self._routes.past_padding(destination)) not in self._code:
            return False
        before, after = self._routes.rules_at(source), self._routes.rules_at(destination)
        return before == after or after - before <= self._holding()

    def _step(self, address):
        """Run one instruction, or some straight code. Return the addresses at which to go on."""
        one, routes = self._code[address], self._routes
        if address in routes.jump_after_load:
            self._try_table(address, one)
        if address in routes.by_hand:
            following = [self._step_by_hand(address, one)]
        elif address in routes.sizing:
            following = [self._step_with_stack_pointer(address, one)]
        elif one.kind in STRAIGHT:
            following = [self._machine.run(address, routes.count_to_stop(address))]
        elif address in routes.probing_branches:
            following = [self._machine.run(address)]
        elif one.kind is Kind.CALL:
            following = self._step_over_call(address, one)
        elif one.kind is Kind.INDIRECT_JUMP:
            return self._step_indirectly(address)
        else:
            following = {Kind.BRANCH: [address + one.size, one.target], Kind.JUMP: [one.target]}.get(one.kind, [])
        return [at for at in following if self._is_news(at)]

    def _step_by_hand(self, address, one):
        if one.mnemonic in SIGNING:
            self._machine.sign(one.mnemonic)
        elif one.mnemonic != "svc":  # capstone says that it writes x30
            self._machine.skip(address)
        return address + one.size

    def _step_with_stack_pointer(self, address, one):
        """Keep a junk size from sending the stack pointer astray, or a probing loop from ending."""
        machine, found = self._machine, STACK_POINTER_AND_REGISTER.match(one.operands)
        register, sp = found[1] or found[2], machine[machine.sp]
        if one.mnemonic == "sub" and found[1]:
            if machine[register] >= (sp - BOTTOM) // 2:
                machine[register] = 64
        elif (one.mnemonic == "cmp" or found[1]) and not BOTTOM < machine[register] <= TOP:
            machine[register] = sp - 64 * (one.mnemonic == "mov")
        return machine.run(address)

    def _step_over_call(self, address, one):
        machine, following = self._machine, address + one.size
        callee = machine[one.operands] if machine.has(one.operands) else one.target
        if not any(name.endswith(_STACK_PROBES) for name in self._listing.image.names.get(callee, ())):
            machine.return_from_call(self._spoiled)
        if address in self._chosen:  # from the callee, an unwinder looks up the call's last byte
            self._judge(address, following - 1)
        part = self._routes.part_at(address)
        if (pad := part.pad_for(following - 1)) is not None:
            pushed, sp = part.row_at(address).pushed, machine[machine.sp]
            if address in self._chosen and (popped := self._ours.row_at(following - 1).pushed) != pushed:
                self._disputed_landings.add((address, pad, sp + popped))
            else:
                self._landings.setdefault(pad, set()).add(sp + pushed)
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
        cases = self._cases_of_jump.get(address) or self._routes.labels | held - {self._theirs.start}
        cases = [at for at in sorted(cases) if self._is_possible(address, at)]
        if not cases and not self._theirs.rows[0].rules <= self._holding():
            self._has_lost_jump = True
        self._routes.named.update(cases)
        return [at for at in cases if self._is_news(at, is_join=True)]

    def _try_table(self, address, one):
        """If an instruction loads from a jump table, run on to the jump with each index, and note the destinations."""
        machine, image, jump = self._machine, self._listing.image, self._routes.jump_after_load[address]
        base, index, factor, shift, displacement = INDEXED.search(one.operands).groups()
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
                machine.run(address, self._routes.count_between(address, jump))
                cases.add(machine[self._code[jump].operands])
            machine.restore(snapshot)
        if len(cases) > 1:
            self._cases_of_jump.setdefault(jump, set()).update(cases & self._code.keys())
