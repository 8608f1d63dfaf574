"""Formulas and equations from data: terms, screening, refitting and ranking."""
