"""Tables in files and in Arrow."""
