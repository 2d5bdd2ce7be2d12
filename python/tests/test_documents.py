"""The Python that the manual shows must run."""

import re


def test_the_manual_runs(repository, tmp_path, monkeypatch):
    (tmp_path / "sql-examples").symlink_to(repository / "sql-examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (repository / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["scored"].count() == 2000
