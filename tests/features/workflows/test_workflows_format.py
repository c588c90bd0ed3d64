"""What a workflow file may hold, and what is said when it is wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.workflows import block, child, edge, step
from octomind_acp.core.errors import ConfigError
from octomind_acp.features.workflows.files import read_workflow

GRAPH = 'entry = "a"\nmax_transitions = 3\n'
SOUND = (
    step("a", "{{input}} {{DATE}}", "retries = 1")
    + block("b", "parallel", "source = 'a'\nmatch = '(.+)'")
    + child("c", "{{b}}")
    + block("d", "loop", "exit_when = { output = 'e', matches = 'x' }")
    + child("e", "{{c}}")
)


def read(folder, text):
    (path := folder / "job.toml").write_bytes(text.encode())
    return read_workflow(path, ["DATE"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "steps: this key is missing"),
        (step("a", "{{b}}") + step("b", "B"), "step 'a': prompt: {{b}}: 'b' has not run by then"),
        (step("a", "{{nobody}}"), "there is no step 'nobody'"),
        (step("input", "A"), "step 'input': name: it is reserved"),
        (step("a", "A") + step("a", "A"), "another step has it too"),
        (step("a", "A", "read_only = true"), "step 'a': read_only: there is no such key"),
        (step("a", "A", "count = 2"), "step 'a': count"),
        (block("p", "parallel") + child("a", "A"), "from 2 to 100 branches"),
        (block("p", "parallel") + child("a", "A") + child("b", "{{a}}"), "'a' has not run by then"),
        (block("p", "parallel", "source = 'input'\nmatch = 'x'") + child("a", "A"), "needs a group"),
        (block("p", "parallel") + child("a", "A", "loop = true"), "step 'p': step 'a': loop: a block holds only"),
        (block("l", "loop", "exit_when = { matches = '(?=x)' }") + child("a", "A"), "not a valid regex"),
        (block("l", "loop", "exit_when = {}") + child("a", "A"), "needs either contains or matches"),
        (block("c", "conditional", "condition = {contains = 'x'}\non_match = ['z']") + child("a", "A"), "'z' is none"),
        (GRAPH + step("a", "A") + edge("a", "$end", "x"), "step 'a': its last edge"),
        (GRAPH + step("a", "A") + edge("a", "z"), "edge 1: to: 'z'"),
        (GRAPH + step("a", "{{b}}") + step("b", "B") + edge("a", "b") + edge("b", "$end"), "'b' has not run"),
    ],
)
def test_a_fault_names_its_file_step_and_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=r"job\.toml") as caught:
        read(tmp_path, f'name = "job"\n{text}')

    assert cause in str(caught.value)


def test_a_file_from_windows_reads_the_same(tmp_path):
    text = f'name = "job"\n{SOUND}'

    clean, other = read(tmp_path, text), read(tmp_path, "\ufeff" + text.replace("\n", "\r\n\r\n"))

    assert [*clean.plain_steps()] == [*other.plain_steps()]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, SOUND.count("\n") - 1), st.sampled_from(["1", "true", "[]", "{}", "''", "'a'", "[{}]", "nan"]))
def test_any_value_is_read_or_refused_by_name(tmp_path_factory, number, value):
    lines = SOUND.split("\n")
    lines[number] = f"{lines[number].partition(' = ')[0]} = {value}" * (" = " in lines[number])

    try:
        assert read(tmp_path_factory.getbasetemp(), 'name = "job"\n' + "\n".join(lines)).name == "job"
    except ConfigError as fault:
        assert "job.toml: " in str(fault)
