"""From LLVM's IR to one block of machine code that runs at any address.

Linking here, rather than when a build is loaded, means that a process which finds its build in the cache never loads
LLVM. That saves it some 40 MB.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from llvmlite import binding

from edgewright.compiler.cpus import Cpu

_SECTION, _SYMBOL, _RELOCATION = (struct.Struct(code) for code in ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_SYMBOL_TABLE, _RELOCATIONS, _LOADED, _GLOBAL_FUNCTION = 2, 4, 2, 0x12


class _Section(NamedTuple):
    """A section header of an ELF file."""

    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def machine_code(text: str, cpu: Cpu) -> tuple[bytes, dict[str, int]]:
    """The code, and where in it each function starts."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in cpu.features)
    target = binding.Target.from_triple(cpu.triple)
    machine = target.create_target_machine(cpu.model, features, opt=2, reloc="pic", codemodel="small", jit=True)
    with machine, binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.verify()
        return _link(machine.emit_object(module), cpu)


def _link(elf: bytes, cpu: Cpu) -> tuple[bytes, dict[str, int]]:
    """Lay an object file's sections end to end, and fill in their references to each other."""
    (first,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [_Section(*_SECTION.unpack_from(elf, first + index * _SECTION.size)) for index in range(count)]

    def content(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    code, starts = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _LOADED:
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[index] = len(code)
            code += content(section)

    table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names, functions, symbols = content(sections[table.link]), {}, []
    for name_at, kind, _, home, offset, _ in _SYMBOL.iter_unpack(content(table)):
        name = names[name_at : names.index(0, name_at)].decode()
        symbols.append((name, home, offset))
        if kind == _GLOBAL_FUNCTION and home in starts:
            functions[name] = starts[home] + offset

    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for place, kind, symbol, addend in _RELOCATION.iter_unpack(content(section)):
                name, home, offset = symbols[symbol]
                if home not in starts:
                    raise RuntimeError(f"the compiled code refers to {name}, which is not part of it")
                cpu.relocate(code, kind, starts[section.info] + place, starts[home] + offset + addend)
    return bytes(code), functions
