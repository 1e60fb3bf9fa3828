"""The ways of questioning an arm, and all that is needed to write one."""

from twinrun.records.deltas import Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.records.specs import Location, ScoredSpec, SuiteSpec
from twinrun.suites.asking import concurrently
from twinrun.suites.base import Script, Suite
from twinrun.suites.building import build_suites, require_suite
from twinrun.suites.client import Client, Reply, RequestFailed
from twinrun.suites.collapse import judge as collapsed
from twinrun.suites.collapse import symptoms, unanswered
from twinrun.suites.context import SuiteContext
from twinrun.suites.gsm8k import gsm8k_available
from twinrun.suites.inside import package
from twinrun.suites.plugin import ScriptPlugin, SuitePlugin

__all__ = [
    "Client",
    "Diagnosis",
    "Failure",
    "Location",
    "Metric",
    "Reply",
    "RequestFailed",
    "Sample",
    "ScoredSpec",
    "Script",
    "ScriptPlugin",
    "Suite",
    "SuiteContext",
    "SuitePlugin",
    "SuiteSpec",
    "build_suites",
    "collapsed",
    "concurrently",
    "gsm8k_available",
    "package",
    "require_suite",
    "symptoms",
    "unanswered",
]
