"""SBML in and out, through libSBML."""
