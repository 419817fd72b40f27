"""The product's operations, for the commands and for Python alike."""
