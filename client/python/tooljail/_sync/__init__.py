"""The blocking client. Each module has a twin in _async."""
