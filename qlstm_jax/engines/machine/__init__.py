"""The machine that the engines run on: its backends, its devices and its compiled programs."""
