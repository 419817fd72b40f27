"""A function, in a file or in memory, as something to call, with the snapshot and the hash of its code."""
