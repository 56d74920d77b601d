"""The code that calls the kernels: the caller's side of a frame, a worker's side, and a measure of the CPU's peak.

Each thread does its own part of a task, then waits for the others'. A part that nobody has started by then is taken
over. So a worker that is asleep, descheduled or lost in a fork delays nothing.
"""

from __future__ import annotations

from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import I1, I32, I64, PTR, VOID, Function, Index, Value
from edgewright.compiler.running import control as c

_SPINS_BEFORE_TAKING_OVER = 64
_SPINS_BEFORE_YIELDING = 8192
PEAK_SUMS = 12


class _Thread(Function):
    def __init__(self, cpu: Cpu, *more_arguments: str) -> None:
        super().__init__(PTR, *more_arguments)
        self.cpu, self._control = cpu, self.arguments[0]

    def word(self, index: int, thread: Index = 0) -> Value:
        return self._control + index * 8 + thread * (8 * c.PER_THREAD)

    def read(self, word: Value) -> Value:
        return self.emit(I64, f"load atomic i64, {word} seq_cst, align 8")

    def swap(self, word: Value, value: Index) -> Value:
        return self.emit(I64, f"atomicrmw xchg {word}, {self.value(value, I64)} seq_cst")

    def run_frame(self, me: Index, before: Value, stamps: Value | None = None) -> None:
        threads, tasks = self.word(c.THREADS).load(I64), self.word(c.TASKS).load(I64)
        # After taking a part over, this thread expects to take the next one too.
        patience = [self.value(_SPINS_BEFORE_TAKING_OVER, I64)]
        with self.loop(0, tasks, carry=patience) as task:
            if stamps is not None:
                (stamps + task * 8).store(self.cpu.clock(self))
            ticket, lists = before + task + 1, self.word(c.LISTS).load(PTR) + task * threads * 8
            with self.loop(0, threads, carry=patience) as step:
                part = (step + me) % threads
                first, last = ((lists + (part + i) * 8).load(I64) for i in (0, 1))
                with self.when(first < last, patience):
                    wait = step.equals(0).select(self.value(0, I64), patience[0])
                    took = self._finish_part(part, ticket, first, last, wait)
                    after = took.select(self.value(0, I64), _SPINS_BEFORE_TAKING_OVER)
                    patience[0] = step.equals(0).select(patience[0], after)

    def _finish_part(self, part: Value, ticket: Value, first: Value, last: Value, patience: Value) -> Value:
        """Return once a part is done, having tried to claim it after `patience` spins. Gives whether that worked."""
        state = [self.value(0, I64), self.value(0, I1)]
        with self.repeat(state) as again:
            spins = state[0]
            with self.when(spins.equals(patience), state), self.when(self._claim(part, ticket), state):
                self._call_kernels(part, first, last)
                self.emit(VOID, f"store atomic {ticket}, {self.word(c.DONE, part)} release, align 8")
                state[1] = self.value(1, I1)
            waiting = self.read(self.word(c.DONE, part)) < ticket
            with self.when(waiting):
                self.cpu.pause(self)
                with self.when(spins > _SPINS_BEFORE_YIELDING):
                    self.call(self.word(c.YIELD).load(PTR), I32)
            state[0] = spins + 1
            again(waiting)
        return state[1]

    def _claim(self, part: Value, ticket: Value) -> Value:
        word, won = self.word(c.CLAIMED, part), [self.value(0, I1)]
        seen = self.read(word)
        with self.when(seen < ticket, won):
            outcome = self.emit("{i64, i1}", f"cmpxchg {word}, {seen}, {ticket} seq_cst seq_cst")
            won[0] = self.emit(I1, f"extractvalue {outcome}, 1")
        return won[0]

    def _call_kernels(self, part: Value, first: Value, last: Value) -> None:
        scratch = self.word(c.SCRATCH).load(PTR) + part * self.word(c.SCRATCH_SIZE).load(I64)
        is_timed = ~self.word(c.TICKS).load(I64).equals(0)
        with self.loop(first, last) as index:
            call, began = self.word(c.CALLS).load(PTR) + index * 32, [self.value(0, I64)]
            with self.when(is_timed, began):
                began[0] = self.cpu.clock(self)
            arguments = (call + 8).load(PTR), (call + 16).load(I64), (call + 24).load(I64)
            self.call(call.load(PTR), VOID, self.word(c.ARENA).load(PTR), *arguments, scratch)
            with self.when(is_timed):
                (self.word(c.TICKS).load(PTR) + index * 8).store(self.cpu.clock(self) - began[0])


def run(cpu: Cpu) -> Function:
    """(control): start a frame, wake the workers, and return when it is done."""
    f = _Thread(cpu)
    before = f.read(f.word(c.FRAME)) + f.word(c.TASKS).load(I64)
    f.swap(f.word(c.FRAME), before)
    _wake_workers(f)
    stamps = f.word(c.STAMPS).load(PTR)
    f.run_frame(0, before, stamps)
    (stamps + f.word(c.TASKS).load(I64) * 8).store(cpu.clock(f))
    return f


def stop(cpu: Cpu) -> Function:
    """(control): make the workers return."""
    f = _Thread(cpu)
    f.swap(f.word(c.FRAME), c.STOPPED)
    _wake_workers(f)
    return f


def _wake_workers(f: _Thread) -> None:
    with f.loop(1, f.word(c.THREADS).load(I64)) as worker, f.when(f.swap(f.word(c.ASLEEP, worker), 0) > 0):
        f.call(f.word(c.RELEASE).load(PTR), VOID, f.word(c.LOCK, worker).load(PTR))


def serve(cpu: Cpu) -> Function:
    """(control, thread): help with each frame, and sleep on a lock in between."""
    f = _Thread(cpu, I64)
    me, served = f.arguments[1], [f.value(0, I64)]
    with f.repeat(served) as again:
        f.swap(f.word(c.ASLEEP, me), 1)
        sleeps = [f.read(f.word(c.FRAME)).equals(served[0])]
        # A frame has begun meanwhile. If its caller has already cleared the flag, the lock is released too.
        with f.when(~sleeps[0], sleeps):
            sleeps[0] = f.swap(f.word(c.ASLEEP, me), 0).equals(0)
        with f.when(sleeps[0]):
            f.call(f.word(c.ACQUIRE).load(PTR), I32, f.word(c.LOCK, me).load(PTR), f.value(1, I32))
        served[0] = f.read(f.word(c.FRAME))
        running = served[0] > c.STOPPED
        with f.when(running):
            f.run_frame(me, served[0])
        again(running)
    return f


def peak(cpu: Cpu) -> Function:
    """(address, rounds): nothing but `PEAK_SUMS` dot products of bytes a round. It needs that many vectors of room."""
    f = Function(PTR, I64)
    places = [f.arguments[0] + index * 4 * cpu.lanes for index in range(PEAK_SUMS)]
    sums = [place.load(cpu.integers) for place in places]
    weights = sums[0]
    with f.loop(0, f.arguments[1], carry=sums):
        # Each sum is its own input, so that no product can be moved out of the loop.
        sums[:] = [cpu.dot_bytes(total, total, weights) for total in sums]
    for place, total in zip(places, sums):
        place.store(total)
    return f
