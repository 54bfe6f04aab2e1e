from support.commands import command
from tirjit.backends.native import cache


def test_clearing_removes_the_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(folder := tmp_path / "cache"))
    assert command("cache", "clear", "--json").json["entries"] == 0
    cache.write(key := "0" * 64, b"code")
    others = [folder / "notes.txt", *(cache.cache_folder() / name for name in ("notes", "f" * 64))]
    for path in others:
        path.write_text("mine")

    shown = command("cache", "--json").json
    assert (shown["folder"], shown["entries"]) == (str(folder), 1)
    assert shown["bytes"] == (cache.cache_folder() / key).stat().st_size
    assert "1 entry" in command("cache", "show").out
    assert cache.read(key) == b"code"

    assert "Removed 1 entry" in command("cache", "clear").out
    assert cache.read(key) is None
    assert all(path.exists() for path in others)
