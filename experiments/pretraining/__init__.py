"""Makes the starting network's weights from a seed."""
