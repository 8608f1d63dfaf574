"""Console tables, plots and the HTML report."""
