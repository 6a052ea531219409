"""Recorded transitions: files and tables become arrays, and arrays become checked steps."""
