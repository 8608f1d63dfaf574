"""A model run over a table: its columns, inputs, batches and compiled programs."""
