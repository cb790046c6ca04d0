"""The user's own inequalities, and their verdicts."""
