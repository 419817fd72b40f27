"""A function or a command as something to call, with a snapshot of its code and the hash that keys its trials."""
