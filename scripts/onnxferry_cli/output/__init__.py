"""How results and progress look in a terminal."""
