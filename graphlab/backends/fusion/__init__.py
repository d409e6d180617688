"""What the generators for the CPU and for CUDA share: the formulas of the operators, and which of them fuse."""
