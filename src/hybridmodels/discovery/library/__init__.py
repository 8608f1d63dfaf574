"""The terms of which formulas are made, and the price of each."""
