"""Quantization to 8 or 4 bits: which layers, on what ranges, and where the rounding goes."""
