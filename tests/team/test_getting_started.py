"""Follows docs/getting-started.md as a reader would, in an empty folder."""

import re

from tests.harness import ROOT

PAGE = (ROOT / "docs/getting-started.md").read_text()
# The page names each script in the paragraph before it.
SCRIPT = re.compile(r"as `(\w+\.py)`.*?```python\n(.*?)```", re.DOTALL)
SESSION = re.compile(r"```console\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def test_every_command_works_and_each_script_prints_what_the_page_shows(local_box):
    (folder := local_box.folder / "reader").mkdir()
    scripts = dict(SCRIPT.findall(PAGE))
    assert len(scripts) == PAGE.count("```python")
    for name, text in scripts.items():
        (folder / name).write_text(text)

    checked = set()
    for command, shown in COMMAND.findall("".join(SESSION.findall(PAGE))):
        if command.startswith("pip install "):  # test_install.py covers that.
            continue
        printed = local_box.run("-ec", command, program="bash", cwd=folder).stdout
        if ran := scripts.keys() & command.split():
            assert printed.strip() in shown.splitlines(), command
            checked |= ran
    assert checked == scripts.keys()
    assert local_box.leftovers() == []
