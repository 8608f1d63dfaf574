"""PEtab problems, as model text and a table."""
