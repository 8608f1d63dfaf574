"""From files, as people and instruments write them, to a `Dataset`."""
