"""``partition``, ``profile`` and ``resources``: what the compiler did, and what that costs."""
