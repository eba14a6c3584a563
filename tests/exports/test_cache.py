import os

import pytest

from sdkiln.build.cache import Cache, cache_folder
from sdkiln.build.cache_limit import clear_cache, using_cache
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.units import MIB


@pytest.fixture
def cache(bare_app, monkeypatch):
    monkeypatch.setenv("SDKILN_HOME", str(bare_app.home))
    cache = Cache()
    for age, key in enumerate(("engine-new", "engine-middle", "engine-old"), 1):
        add(cache, key)
        os.utime(cache_folder() / key / "entry.json", (1e9 - age,) * 2)
    return cache


def add(cache, key):
    with cache.making(key) as folder:
        (folder / "plan").write_bytes(bytes(MIB))
        cache.commit(key, key)


def keys():
    return {path.name for path in cache_folder().iterdir()}


def test_the_limit_is_kept_and_drops_what_was_used_longest_ago(bare_app, cache):
    assert cache.get("engine-old", str) == "engine-old"
    (cache_folder() / "engine-unfinished").mkdir()
    bare_app("cache", "--limit", "2.5 MB").ok()
    assert keys() == {"engine-new", "engine-old"}
    usage = bare_app("cache").ok().json
    assert 2 * MIB < usage["bytes"] <= usage["limit_bytes"] == 2.5 * MIB
    assert (bare_app("cache", "--clear").ok().json["bytes"], keys()) == (0, set())


def test_an_unfinished_export_keeps_its_steps_even_over_the_limit(bare_app, cache):
    def failing_export():
        with using_cache():
            add(cache, "engine-made")
            clear_cache()

    bare_app("cache", "--limit", "0").ok()
    with pytest.raises(KilnError, match="An export is using the cache"):
        failing_export()
    assert keys() == {"engine-made"}
    with using_cache():
        pass
    assert keys() == set()


def test_an_entry_whose_file_was_changed_is_not_used(cache):
    (cache.files("engine-new") / "plan").write_bytes(b"\1" * MIB)
    os.utime(cache.files("engine-new") / "plan", (5, 5))
    assert cache.get("engine-new", str) is None
