"""x86-64 with AVX2, AVX-VNNI or AVX-512 VNNI."""

from __future__ import annotations

import struct
import sys
from dataclasses import replace
from typing import Collection, Sequence

from edgewright.compiler.cpus.base import Cpu
from edgewright.compiler.ir import I16, I32, I64, VOID, Function, Value

_CURRENT_ROUNDING = 4
_RELATIVE_32_BITS = (2, 4)
_TRIPLE = "x86_64-pc-windows-elf" if sys.platform == "win32" else "x86_64-unknown-linux-gnu"
LINUX_NAMES = {"bmi1": "bmi", "abm": "lzcnt", "avx_vnni": "avxvnni", "avx512_vnni": "avx512vnni"}
"""The features that Linux and LLVM name differently."""


class X86(Cpu):
    @property
    def _wide(self) -> bool:
        return self.lanes == 16

    def _call(self, name: str, kind: str, *arguments: Value) -> Value:
        """An instruction that AVX2 and AVX-512 both have."""
        full_name = f"llvm.x86.avx512.{name}.512" if self._wide else f"llvm.x86.avx2.{name}"
        return arguments[0].function.call(full_name, kind, *arguments)

    def _masked(self, name: str, kind: str, *arguments: Value) -> Value:
        """An AVX-512 instruction that LLVM has only with a mask and a rounding mode."""
        function = arguments[0].function
        rest = function.value(0, kind), function.value(-1, I16), function.value(_CURRENT_ROUNDING, I32)
        return function.call(f"llvm.x86.avx512.mask.{name}.512", kind, *arguments, *rest)

    def dot_bytes(self, total: Value, unsigned: Value, signed: Value) -> Value:
        operands = unsigned.view(self.bytes), signed.view(self.bytes)
        if self.saturates_pairs:
            pairs = self._call("pmadd.ub.sw", self.words, *operands)
            return self.dot_words(total, pairs, total.function.value(1, self.words))
        return total.function.call(f"llvm.x86.avx512.vpdpbusd.{self.lanes * 32}", self.integers, total, *operands)

    def dot_words(self, total: Value, left: Value, right: Value) -> Value:
        operands = left.view(self.words), right.view(self.words)
        if self.saturates_pairs:
            return total + self._call("pmadd.wd", self.integers, *operands)
        return total.function.call(f"llvm.x86.avx512.vpdpwssd.{self.lanes * 32}", self.integers, total, *operands)

    def multiply_fractions(self, left: Value, right: Value) -> Value:
        return self._call("pmul.hr.sw", self.words, left, right)

    def round(self, floats: Value) -> Value:
        if self._wide:
            return self._masked("cvtps2dq", self.integers, floats)
        return floats.function.call("llvm.x86.avx.cvt.ps2dq.256", self.integers, floats)

    def pack_bytes(self, four: Sequence[Value]) -> Value:
        halves = self._call("packssdw", self.words, *four[:2]), self._call("packssdw", self.words, *four[2:])
        packed = self._call("packuswb", self.bytes, *halves).view(self.integers)
        # The packs work within each 128 bits, which leaves the four vectors interleaved.
        order = [4 * piece + source for source in range(4) for piece in range(self.lanes // 4)]
        return packed.shuffle(order).view(self.bytes)

    def lookup(self, table: Sequence[float], indexes: Value) -> Value:
        first = indexes.function.value(list(table[: self.lanes]), self.floats)
        if not self._wide:
            return self._call("permps", self.floats, first, indexes)
        second = indexes.function.value(list(table[self.lanes :]), self.floats)
        return self._call("vpermi2var.ps", self.floats, first, indexes, second)

    def pick_words(self, low: Value, high: Value, indexes: Value) -> Value:
        return self._call("vpermi2var.hi", self.words, low, indexes, high)

    def magnitude(self, floats: Value, limit: float) -> Value:
        if not self._wide:
            return super().magnitude(floats, limit)
        function = floats.function
        smaller_magnitude_without_sign = function.value(0b1010, I32)
        bound = function.value(limit, self.floats)
        return self._masked("range.ps", self.floats, floats, bound, smaller_magnitude_without_sign)

    def relocate(self, code: bytearray, kind: int, place: int, target: int) -> None:
        if kind not in _RELATIVE_32_BITS:
            raise RuntimeError(f"the compiled code has a relocation of the unknown kind {kind}")
        struct.pack_into("<i", code, place, target - place)

    def pause(self, function: Function) -> None:
        function.call("llvm.x86.sse2.pause", VOID)

    def clock(self, function: Function) -> Value:
        return function.call("llvm.x86.rdtsc", I64)


_BASE = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
AVX2 = X86("avx2", _TRIPLE, "x86-64-v3", _BASE, lanes=8, registers=16, table_size=8, saturates_pairs=True)
AVX_VNNI = replace(AVX2, name="avx-vnni", features=(*_BASE, "avxvnni"), saturates_pairs=False)
AVX512_VNNI = X86(
    "avx512-vnni",
    _TRIPLE,
    "x86-64-v3",
    (*_BASE, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"),
    lanes=16,
    registers=32,
    table_size=32,
    saturates_pairs=False,
    picks_words=True,
)


def supported(features: Collection[str]) -> list[Cpu]:
    """The instruction sets that a CPU with these features runs, fastest first."""
    # With VBMI, a shuffle of bytes is one instruction instead of two.
    widest = replace(AVX512_VNNI, features=(*AVX512_VNNI.features, "avx512vbmi"))
    choices = (widest if "avx512vbmi" in features else AVX512_VNNI, AVX_VNNI, AVX2)
    return [cpu for cpu in choices if all(feature in features for feature in cpu.features)]
