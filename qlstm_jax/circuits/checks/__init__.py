"""What is checked of the user's own circuit: its inputs, its values, and that it stays the same."""
