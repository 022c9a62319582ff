"""Exact ways to compute a circuit's outputs, which differ in how often the simulator runs."""
