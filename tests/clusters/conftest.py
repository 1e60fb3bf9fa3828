from tests.integration.conftest import bench, empty_checkpoint, standin_image, standin_venv, sums  # noqa: F401
from tests.integration.services import database_url, service  # noqa: F401
