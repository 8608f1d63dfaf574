"""The search over sums of terms, and the ranking of what it finds."""
