"""Planning turns a spec and an objective into checked cells with their trial keys. Start reading at `build.py`."""
