"""CNTK's BrainScript on JAX."""
