"""From a file or an array to the pixels that a model takes."""
