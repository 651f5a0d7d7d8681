"""The asyncio client. Each module has a twin in _sync."""
