"""What kernels need to know about a CPU. Each instruction set answers in a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Sequence

from edgewright.compiler.ir import F32, I8, I16, I32, Function, Value, vector


@dataclass(frozen=True)
class Cpu(ABC):
    name: str
    triple: str
    """LLVM's name for the architecture and the calling convention. Its object files must be ELF."""
    model: str
    """LLVM's name for the processor to tune for."""
    features: tuple[str, ...]
    """LLVM's names for the extensions that code may use."""
    lanes: int
    """32-bit numbers in a vector."""
    registers: int
    table_size: int
    """How many entries `lookup` takes."""
    saturates_pairs: bool
    """Whether `dot_bytes` adds neighbouring products in 16 bits. Two weights of one sign may then total only 128."""
    picks_words: bool = False
    """Whether it has `pick_words`."""

    @property
    def floats(self) -> str:
        return vector(self.lanes, F32)

    @property
    def integers(self) -> str:
        return vector(self.lanes, I32)

    @property
    def words(self) -> str:
        return vector(2 * self.lanes, I16)

    @property
    def bytes(self) -> str:
        return vector(4 * self.lanes, I8)

    @abstractmethod
    def dot_bytes(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """Add to each lane the four products of its bytes."""

    @abstractmethod
    def dot_words(self, total: Value, left: Value, right: Value) -> Value:
        """Add to each lane the two products of its signed 16-bit words."""

    @abstractmethod
    def multiply_fractions(self, left: Value, right: Value) -> Value:
        """For each 16-bit word, left * right / 32768, rounded."""

    @abstractmethod
    def round(self, floats: Value) -> Value:
        """The nearest integers, ties to even."""

    @abstractmethod
    def pack_bytes(self, four: Sequence[Value]) -> Value:
        """Four vectors of integers as one of bytes, in order, clipped to 0 to 255."""

    @abstractmethod
    def lookup(self, table: Sequence[float], indexes: Value) -> Value:
        """For each lane, an entry of the table."""

    @abstractmethod
    def pause(self, function: Function) -> None:
        """Tell the core that this thread is spinning."""

    @abstractmethod
    def clock(self, function: Function) -> Value:
        """A 64-bit count that rises at a steady rate."""

    @abstractmethod
    def relocate(self, code: bytearray, kind: int, place: int, target: int) -> None:
        """Make the instruction at `place` refer to `target`, for one of ELF's kinds of relocation."""

    def pick_words(self, low: Value, high: Value, indexes: Value) -> Value:
        """For each 16-bit word, any word of two vectors."""
        raise NotImplementedError

    def magnitude(self, floats: Value, limit: float) -> Value:
        """min(abs(x), limit)."""
        return floats.function.intrinsic("fabs", floats).minimum(limit)
