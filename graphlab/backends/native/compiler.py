"""Turns LLVM IR into machine code that needs no linking, so that using it again needs no LLVM either.

Loading LLVM takes 60 ms and 45 MB, which would be a fifth of ResNet-50's first result and of its memory.
"""

from __future__ import annotations

import re
import threading
from functools import cache
from typing import Any

from graphlab.backends.native.processor import Processor
from graphlab.ir.errors import BackendError

_TRIPLE = "x86_64-unknown-linux-gnu"
_lock = threading.Lock()


@cache
def _machine(target: Processor) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(_TRIPLE).create_target_machine(
        cpu=target.level, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def assembly_of(source: str, target: Processor) -> str:
    """The writer has laid out the loops and the vectors, so a few passes are enough."""
    from llvmlite import binding

    machine, module = _machine(target), binding.parse_assembly(source)
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return str(machine.emit_assembly(module))


def machine_code(source: str, target: Processor) -> bytes:
    """Code that runs from its first byte at any aligned address. ``source`` defines one function, and calls others
    only through pointers."""
    from llvmlite import binding

    with _lock:
        # Constants go into the code's own section, after it, where the assembler can settle every reference.
        text = re.sub(r"\.section\s+\.rodata.*", ".text 1", assembly_of(source, target))
        lines = (line.replace("\\", "\\5C").replace('"', "\\22") for line in text.splitlines())
        module = binding.parse_assembly("\n".join(f'module asm "{line}"' for line in lines))
        module.triple = _TRIPLE
        image = binding.ObjectFileRef.from_data(_machine(target).emit_object(module))
        sections = {section.name(): section.data() for section in image.sections()}
    if b".rela.text" in sections:
        raise BackendError("a generated kernel calls a function by name, which nothing would link")
    return bytes(sections[b".text"])
