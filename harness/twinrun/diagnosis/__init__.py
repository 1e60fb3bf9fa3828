"""Read a server's log: the line that explains a failure, whose fault it is, and what to do."""

from twinrun.diagnosis.cautions import warnings_of
from twinrun.diagnosis.facts import ServerFacts, server_facts
from twinrun.diagnosis.root_cause import diagnose

__all__ = ["ServerFacts", "diagnose", "server_facts", "warnings_of"]
