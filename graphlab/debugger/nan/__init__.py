"""``find_nan``: where a NaN or an infinity began, and its path to the outputs."""
