"""Configuration merges overrides, YAML and W&B files into one typed, frozen spec. Start reading at `compose.py`."""
