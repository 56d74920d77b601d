"""The two uses of llvmlite: from IR to an object file, and from an object file to functions that can be called."""

from __future__ import annotations

from typing import Any

from llvmlite import binding

from edgewright.compiler.cpus import Cpu


def _machine(cpu: Cpu) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    features = ",".join(f"+{name}" for name in cpu.features)
    return target.create_target_machine(cpu.model, features, opt=2, reloc="pic", codemodel="small", jit=True)


def assemble(text: str, cpu: Cpu) -> bytes:
    """An object file from LLVM's IR."""
    with binding.create_context() as context, binding.parse_assembly(text, context) as module, _machine(cpu) as machine:
        module.verify()
        return machine.emit_object(module)


class Code:
    """An object file in executable memory, for as long as this object lives."""

    def __init__(self, code: bytes, cpu: Cpu) -> None:
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(cpu), use_lmm=True)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)
