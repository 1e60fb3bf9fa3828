"""Runs, their samples and deltas, and the state of the service, in SQLite or PostgreSQL."""

from twinrun_service.store.database import open_database
from twinrun_service.store.runs import Store, StoredSample

__all__ = ["Store", "StoredSample", "open_database"]
