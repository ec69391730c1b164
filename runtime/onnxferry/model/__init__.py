"""Model files: their kinds, their metadata, their folder, and what their scores mean."""
