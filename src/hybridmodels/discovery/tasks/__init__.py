"""What a formula is sought for: a learned rate, a derivative or a measured quantity."""
