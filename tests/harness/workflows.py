"""Writes workflow files."""

import json

import pytest

from harness import Raw

BROKEN = Raw({"error": {"message": "no such luck"}}, 404)


def step(name, prompt, more="", table="steps"):
    return f'[[{table}]]\nname = "{name}"\nrole = "worker"\nprompt = {json.dumps(prompt)}\n{more}\n'


def child(name, prompt, more=""):
    return step(name, prompt, more, "steps.run")


def block(name, kind, more=""):
    return f'[[steps]]\nname = "{name}"\n{kind} = true\n{more}\n'


def edge(start, to, when=""):
    return f'[[edges]]\nfrom = "{start}"\nto = "{to}"\n' + f'when = {{ contains = "{when}" }}\n' * bool(when)


@pytest.fixture
def save(data, tmp_path):
    """Puts the workflow `job` in an installed tap."""
    with (data / "config" / "config.toml").open("a") as config:
        config.write('[matcher]\nmodel = "none"\n[[roles]]\nname = "worker"\nsystem = "You work in {{CWD}}."\n')
    (folder := tmp_path / "our tap" / "workflows").mkdir(parents=True)
    (data / "taps.toml").write_text(f"[[taps]]\nname = 'acme/team'\nlocal_path = '{folder.parent}'\n")

    def write(*parts):
        (folder / "job.toml").write_text('name = "job"\ndescription = "Our job"\n' + "".join(parts))
        return folder / "job.toml"

    return write
