"""Files that hold models and fits."""

SBML_SUFFIXES, PETAB_SUFFIXES = (".xml", ".sbml"), (".yaml", ".yml")
