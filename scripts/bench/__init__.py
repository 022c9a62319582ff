"""The parts of ``scripts/benchmark.py``.

A section has ``measure``, which gives JSON, and ``markdown``, which lays that out. No section
imports JAX or PyTorch at its top: each measurement's process loads only what it needs.
"""
