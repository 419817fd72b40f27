"""From overrides and YAML to a checked spec, its cells and their trial keys."""
