import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform import storage
from ftn_platform.data import write_shards
from ftn_platform.data.cache import Cache
from ftn_platform.errors import UserError


@pytest.fixture
def url(web, folder):
    write_shards(str(folder), storage.locate(web.root / "set"), shard_bytes=15_000)
    return f"{web.url}/set"


@pytest.mark.parametrize("ranges", [True, False])
def test_remote_shards_are_fetched_once_through_a_failing_connection(web, url, shard, originals, contents, ranges):
    images = shard(url)
    web.ranges, web.statuses = ranges, [500, 503]
    assert contents(images) == originals
    web.requests.clear()
    assert contents(images) == originals
    assert web.requests == []


def test_a_server_that_stays_down_ends_in_a_message(web, url, shard):
    images = shard(url)
    web.statuses = [503] * 4
    with pytest.raises(UserError, match=r"ftn-000000\.tar: the server answered 503"):
        list(images)


def test_a_damaged_cache_is_fetched_again(url, shard, originals, contents):
    images = shard(url)
    list(images)
    for file in images.cache.folder.iterdir():
        file.write_bytes(file.read_bytes()[::-1])
    assert contents(images) == originals


@pytest.mark.parametrize(("size", "files"), [("0", 0), ("30kB", 1)])
def test_a_set_larger_than_the_cache_is_read_whole(url, shard, originals, contents, monkeypatch, size, files):
    monkeypatch.setenv("FTN_CACHE_SIZE", size)
    images = shard(url)
    assert contents(images) == originals
    assert len(list(images.cache.folder.glob("*"))) == files


@given(st.integers(0, 100), st.lists(st.tuples(st.sampled_from("abcdef"), st.binary(max_size=60))))
def test_the_cache_never_outgrows_its_limit_and_keeps_the_newest(tmp_path_factory, limit, files):
    cache = Cache(tmp_path_factory.mktemp("workspace") / "cache", limit)
    for key, content in files:
        cache.put(key, content)
        assert sum(file.stat().st_size for file in cache.folder.glob("*")) <= limit
        assert len(content) > limit or cache.get(key) == content


def test_a_faulty_size_is_refused(url, shard, monkeypatch):
    monkeypatch.setenv("FTN_CACHE_SIZE", "lots")
    with pytest.raises(UserError, match="such as 50GB"):
        shard(url)


@pytest.mark.parametrize("size", ["1,5GB", "1.500MB", "10.000", "50", "10 000 MB", "-1"])
def test_a_cache_size_that_could_be_misread_is_refused(monkeypatch, size):
    monkeypatch.setenv("FTN_CACHE_SIZE", size)
    with pytest.raises(UserError, match="FTN_CACHE_SIZE"):
        Cache.of_workspace()
