"""The fixes that the service offers by name."""

from pathlib import Path

from twinrun.fixes.folders import FIX_FILE, shipped_fixes
from twinrun.runs.request import Request
from twinrun_service.errors import NotFound
from twinrun_service.settings import Settings


def fix_folders(settings: Settings) -> dict[str, Path]:
    """A team's own fix hides a shipped one of the same name."""
    own = sorted(settings.fixes_dir.glob(f"*/{FIX_FILE}")) if settings.fixes_dir else []
    return shipped_fixes() | {path.parent.name: path.parent for path in own}


def fix_folder(settings: Settings, name: str) -> Path:
    folders = fix_folders(settings)
    if name not in folders:
        raise NotFound(
            f"The service has no fix {name}. It has {', '.join(folders)}. "
            "To add one, put its folder into the service's `fixes_dir`."
        )
    return folders[name]


def located(request: Request, settings: Settings) -> Request:
    """A queued run holds its fix's name, since the folder differs between machines and releases."""
    return (
        request.model_copy(update={"fix": str(fix_folder(settings, request.fix))}) if request.fix else request
    )
