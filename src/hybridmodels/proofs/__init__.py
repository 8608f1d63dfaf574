"""Proofs about a model's equations, by exact algebra and outward-rounded intervals.

Floating point only ever guesses: at an invariant, a steady state or a witness.
"""
