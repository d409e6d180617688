"""Kernels that graphlab writes for the CPU, as LLVM IR. They need no compiler, and of oneDNN only its threads."""
