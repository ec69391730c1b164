"""Lossy ways to do less arithmetic: fewer channels, and low rank."""
