"""Pictures, tables and pages, from plain data. No model runs here, and pyplot holds no figure.

Only ``canvas``, ``plots`` and ``diagram`` import matplotlib, so the others import them late.
"""
