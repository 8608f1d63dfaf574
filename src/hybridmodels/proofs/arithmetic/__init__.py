"""Exact algebra and outward-rounded intervals."""
