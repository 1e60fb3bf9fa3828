from datetime import UTC, datetime, timedelta

from twinrun_service.queue import NIGHTS, open_queue
from twinrun_service.settings import Settings


def test_only_workflows_that_ended_long_ago_are_forgotten(tmp_path):
    def left_after_forgetting(days):
        queue.forget_ended(datetime.now(UTC) + timedelta(days=days))
        return sorted(workflow.workflow_id for workflow in queue.client.list_workflows())

    with open_queue(Settings(home=tmp_path, database_url=f"sqlite:///{tmp_path}/queue.db")) as queue:
        with queue.engine.begin() as connection:
            for id in ("ended", "waiting"):
                queue.enqueue(connection, NIGHTS, id)
        queue.client.cancel_workflow("nights-ended")
        assert left_after_forgetting(-1) == ["nights-ended", "nights-waiting"]
        assert left_after_forgetting(1) == ["nights-waiting"]
