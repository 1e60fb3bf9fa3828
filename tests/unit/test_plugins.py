import sys
from fractions import Fraction

import pytest

from twinrun import plugins
from twinrun.errors import BadInput

GROUP = "twinrun.tested"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, name, source):
        info = tmp_path / package / f"{package}-1.2.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[{GROUP}]\n{name} = {package}:PLUGIN\n")
        (info.parent / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        installed.append(package)

    installed = []
    yield install
    for package in installed:
        sys.modules.pop(package, None)


HALF = "from fractions import Fraction\nPLUGIN = Fraction(1, 2)"


def test_a_plugin_is_found_with_its_package_and_imported_only_when_loaded(install):
    install("halves", "half", HALF)
    entry = plugins.find(GROUP, "half")
    assert (entry.distribution, entry.version, entry.built_in) == ("halves", "1.2", False)
    assert "halves" not in sys.modules
    assert entry.load(Fraction) == Fraction(1, 2)
    assert plugins.find(GROUP, "third") is None


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import no_such_module", "`bad` of broken 1.2 cannot be loaded: ModuleNotFoundError"),
        ("raise SystemExit(1)", "cannot be loaded: SystemExit"),
        ("PLUGIN = 3", "must be a Fraction"),
    ],
)
def test_a_broken_plugin_troubles_only_those_who_ask_for_it(install, source, said):
    install("halves", "half", HALF)
    install("broken", "bad", source)
    assert plugins.names(GROUP) == ["bad", "half"]
    assert list(plugins.working(GROUP, Fraction)) == ["half"]
    with pytest.raises(BadInput, match=said):
        plugins.find(GROUP, "bad").load(Fraction)


def test_two_plugins_of_one_name_are_both_refused(install):
    install("halves", "half", HALF)
    install("moieties", "half", HALF)
    assert plugins.working(GROUP, Fraction) == {}
    with pytest.raises(BadInput, match="halves and moieties each have a plug-in `half`"):
        plugins.find(GROUP, "half")
