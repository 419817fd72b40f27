"""The models, one method to a file."""
