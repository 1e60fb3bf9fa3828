import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from twinrun.files.spool import Spool


@given(st.lists(st.text() | st.binary(min_size=1).map(lambda data: data * 9000), max_size=12), st.data())
def test_it_reads_as_the_list_would(items, data):
    spool, part = Spool(items), data.draw(st.slices(len(items) + 2))
    assert (list(spool), list(reversed(spool)), spool[part]) == (items, items[::-1], items[part])
    spool.append("last")
    assert (spool[-1], len(spool)) == ("last", len(items) + 1)


def test_its_items_are_not_in_memory():
    tracemalloc.start()
    spool = Spool(str(number) * 1000 for number in range(2000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert sum(map(len, spool)) > 20 * held
