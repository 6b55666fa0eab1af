"""Minimisers. They see only summaries, and ask for more by yielding questions."""
