"""Prove that a candidate runs on its device and gives the right answers, and remember the verdict."""
