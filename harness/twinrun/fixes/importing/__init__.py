"""Targets from the configuration files of other test runners."""

from twinrun.fixes.importing.files import Import, import_paths, import_text
from twinrun.fixes.importing.listing import as_json, as_yaml
from twinrun.fixes.importing.sections import Imported, LeftOut

__all__ = ["Import", "Imported", "LeftOut", "as_json", "as_yaml", "import_paths", "import_text"]
