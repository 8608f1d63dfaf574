"""How the proposer's weights are made. `discover` does not need this."""
