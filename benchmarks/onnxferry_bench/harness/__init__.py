"""Time backends against each other, each in a process of its own."""
