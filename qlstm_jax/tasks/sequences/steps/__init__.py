"""``sequences --per-step``: a class or a number for each step, from that step and earlier ones."""
