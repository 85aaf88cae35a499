"""Convolutions on a CPU, where they beat XLA's own."""
