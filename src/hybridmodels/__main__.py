"""`python -m hybridmodels`."""

from .cli import main

main()
