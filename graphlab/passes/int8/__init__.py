"""Quantization to 8 bits: which layers, on what ranges, and where the rounding goes."""
