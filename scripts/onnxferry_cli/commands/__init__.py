"""One command a file. Each imports its heavy libraries when it runs, so that `--help` stays quick."""
