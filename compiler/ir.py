"""A small writer of LLVM's textual IR.

Values have Python's operators, and plain numbers mix with them, so a kernel reads like the loop that it emits.
Python's own `for` unrolls; `Function.loop` is a loop in the machine code. LLVM's optimiser is not run, which keeps
builds short: what a kernel emits is what runs.
"""

from __future__ import annotations

import struct
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Sequence, Union

import numpy as np

I1, I8, I16, I32, I64, F32, PTR, VOID = "i1", "i8", "i16", "i32", "i64", "float", "ptr", "void"
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq"}


def vector(count: int, element: str) -> str:
    return f"<{count} x {element}>"


def _split(kind: str) -> tuple[int, str]:
    """The length of a vector type, or 0 for a scalar, and the type of an element."""
    if not kind.startswith("<"):
        return 0, kind
    count, element = kind[1:-1].split(" x ")
    return int(count), element


def _like(kind: str, element: str) -> str:
    count = _split(kind)[0]
    return vector(count, element) if count else element


def _operator(on_integers: str, on_floats: str = "", swap: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        left, right = self, self.function.value(other, self.type)
        if swap:
            left, right = right, left
        return self.function.emit(self.type, f"{on_floats if self.is_float else on_integers} {left}, {right.name}")

    return apply


class Value:
    """The result of an instruction, or a constant. Integers are signed, and a pointer plus a number moves by bytes."""

    __array_ufunc__ = None

    def __init__(self, function: Function, kind: str, name: str) -> None:
        self.function, self.type, self.name = function, kind, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def count(self) -> int:
        return _split(self.type)[0]

    @property
    def element(self) -> str:
        return _split(self.type)[1]

    @property
    def is_float(self) -> bool:
        return F32 in self.type

    _add = _operator("add", "fadd")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swap=True)
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swap=True)
    __floordiv__, __mod__ = _operator("sdiv"), _operator("srem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")

    def __add__(self, other: Any) -> Value:
        if not isinstance(other, Value) and other == 0:
            return self
        if self.type == PTR:
            return self.function.emit(PTR, f"getelementptr i8, {self}, {self.function.value(other, I64)}")
        return self._add(other)

    __radd__ = __add__

    def _compare(self, relation: str, other: Any) -> Value:
        code = _COMPARISONS[relation]
        op = f"fcmp o{code}" if self.is_float else "icmp eq" if code == "eq" else f"icmp s{code}"
        return self.function.emit(_like(self.type, I1), f"{op} {self}, {self.function.value(other, self.type).name}")

    def __lt__(self, other: Any) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Any) -> Value:
        return self._compare("==", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a value is known only at run time: use Function.when")

    def select(self, chosen: Value, otherwise: Any) -> Value:
        otherwise = self.function.value(otherwise, chosen.type)
        return self.function.emit(chosen.type, f"select {self}, {chosen}, {otherwise}")

    def minimum(self, other: Any) -> Value:
        """`other` if either is NaN."""
        return (self < other).select(self, other)

    def maximum(self, other: Any) -> Value:
        return (self > other).select(self, other)

    def any(self) -> Value:
        """Whether any lane of a comparison is true."""
        return ~self.view(f"i{self.count}").equals(0)

    def cast(self, op: str, element: str) -> Value:
        """Convert each element, by one of LLVM's casts such as `zext` or `sitofp`."""
        kind = _like(self.type, element)
        return self.function.emit(kind, f"{op} {self} to {kind}")

    def view(self, kind: str) -> Value:
        """The same bits as another type."""
        return self if kind == self.type else self.function.emit(kind, f"bitcast {self} to {kind}")

    def shuffle(self, indexes: Sequence[int], other: Value | None = None) -> Value:
        """Pick elements from this vector followed by `other`."""
        picks = self.function.value(list(indexes), vector(len(indexes), I32))
        second = f"{self.type} poison" if other is None else other
        return self.function.emit(vector(len(indexes), self.element), f"shufflevector {self}, {second}, {picks}")

    def splat(self, count: int) -> Value:
        single = vector(1, self.type)
        return self.function.emit(single, f"insertelement {single} poison, {self}, i32 0").shuffle([0] * count)

    def load(self, kind: str) -> Value:
        return self.function.emit(kind, f"load {kind}, {self}, align 1")

    def store(self, value: Any, kind: str = I64) -> None:
        """`kind` is the type of a plain number."""
        self.function.emit(VOID, f"store {self.function.value(value, kind)}, {self}, align 1")


Index = Union[int, Value]


def concatenate(vectors: Sequence[Value]) -> Value:
    """Join equal vectors, whose number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return first.shuffle(range(2 * first.count), second)


def _literal(number: Any, element: str) -> str:
    if element != F32:
        return str(int(number))
    return "0x" + struct.pack(">d", float(np.float32(number))).hex()


class Function:
    """One function under construction. It returns nothing."""

    def __init__(self, *arguments: str) -> None:
        self.arguments = [Value(self, kind, f"%a{index}") for index, kind in enumerate(arguments)]
        self.declarations: set[str] = set()
        self._lines = ["entry:"]
        self._block = "entry"
        self._names = 0

    def text(self) -> str:
        """The definition, from its arguments on. Functions with equal text are equal."""
        return "({}) nounwind {{\n{}\nret void\n}}".format(", ".join(map(str, self.arguments)), "\n".join(self._lines))

    def emit(self, kind: str, instruction: str) -> Value:
        name = f"%{self._fresh()}"
        self._lines.append(instruction if kind == VOID else f"{name} = {instruction}")
        return Value(self, kind, name)

    def value(self, value: Any, kind: str) -> Value:
        """A value as it is, or a constant of this type from a number or a list of them."""
        if isinstance(value, Value):
            return value
        count, element = _split(kind)
        if not count:
            return Value(self, kind, _literal(value, element))
        if isinstance(value, (list, np.ndarray)):
            return Value(self, kind, "<{}>".format(", ".join(f"{element} {_literal(x, element)}" for x in value)))
        return Value(self, kind, f"splat ({element} {_literal(value, element)})")

    def call(self, callee: str | Value, kind: str, *arguments: Value) -> Value:
        """Call an intrinsic by name, or a function by its address."""
        if isinstance(callee, str):
            self.declarations.add(f"declare {kind} @{callee}({', '.join(x.type for x in arguments)})")
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        return self.emit(kind, f"call {kind} {target}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, first: Value, *others: Any) -> Value:
        """One of LLVM's portable operations on vectors of one type, such as `fma` or `umax`."""
        suffix = f"v{first.count}{'f32' if first.is_float else first.element}"
        return self.call(f"llvm.{name}.{suffix}", first.type, first, *(self.value(x, first.type) for x in others))

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1, carry: list[Value] | None = None) -> Iterator[Value]:
        """`for index in range(start, stop, step)`. The body may replace the items of `carry`, which outlive it."""
        carry = [] if carry is None else carry
        if isinstance(start, Value) or isinstance(stop, Value) or start >= stop:
            with self.when(self.value(start, I64) < stop, carry), self._counted(start, stop, step, carry) as index:
                yield index
        elif start + step >= stop:
            yield self.value(start, I64)
        else:
            with self._counted(start, stop, step, carry) as index:
                yield index

    @contextmanager
    def _counted(self, start: Index, stop: Index, step: int, carry: list[Value]) -> Iterator[Value]:
        state = [self.value(start, I64), *carry]
        with self.repeat(state) as again:
            index, *carry[:] = state
            yield index
            state[:] = [index + step, *carry]
            again(state[0] < stop)

    @contextmanager
    def repeat(self, carry: list[Value]) -> Iterator[Callable[[Value], None]]:
        """A loop that runs at least once. Its body ends by passing the yielded function whether to go round again."""
        before, initial, head, after = self._block, list(carry), self._fresh(), self._fresh()
        self._jump(head)
        first_line = len(self._lines)
        carry[:] = phis = [self.emit(value.type, "") for value in initial]

        def again(condition: Value) -> None:
            self._lines.append(f"br {condition}, label %{head}, label %{after}")

        yield again
        for line, (phi, first, last) in enumerate(zip(phis, initial, carry), first_line):
            self._lines[line] += f"phi {phi.type} [{first.name}, %{before}], [{last.name}, %{self._block}]"
        self._open(after)

    @contextmanager
    def when(self, condition: Value, carry: list[Value] | None = None) -> Iterator[None]:
        """`if condition`. The body may replace the items of `carry`, which outlive it."""
        carry = [] if carry is None else carry
        before, initial, body, after = self._block, list(carry), self._fresh(), self._fresh()
        self._lines.append(f"br {condition}, label %{body}, label %{after}")
        self._open(body)
        yield
        last = self._block
        self._jump(after)
        carry[:] = [
            self.emit(old.type, f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{last}]")
            for old, new in zip(initial, carry)
        ]

    def _fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def _jump(self, block: str) -> None:
        self._lines.append(f"br label %{block}")
        self._open(block)

    def _open(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block
