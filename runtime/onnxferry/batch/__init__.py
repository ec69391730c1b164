"""Label many files: into rows, into a file that survives a kill, or on a Ray cluster."""
