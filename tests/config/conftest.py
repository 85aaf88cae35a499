import pytest

from brainpy.config import load_config


@pytest.fixture
def config(tmp_path, monkeypatch):
    """`config(text, *overrides)` saves net.cntk and loads it."""
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides):
        (tmp_path / "net.cntk").write_text(text, encoding="utf-8", newline="")
        return load_config(["configFile=net.cntk", *overrides])

    return load
