"""`python -m brainpy`."""

from brainpy.cli import main

main()
