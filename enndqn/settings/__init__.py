"""How settings are declared, read from configs, and kept as data."""
