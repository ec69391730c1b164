"""The checks that a file must pass, and the calibration of its confidence."""
