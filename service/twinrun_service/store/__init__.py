"""Runs, arms, samples and deltas in SQLite or PostgreSQL."""

from twinrun_service.store.database import open_database
from twinrun_service.store.runs import RunArchive, Store, StoredSample

__all__ = ["RunArchive", "Store", "StoredSample", "open_database"]
