"""Properties of the header parser, on seeded random headers."""

import contextlib
import random

from jsonschema import Draft202012Validator

from octomind_acp.core.errors import ToolError
from octomind_acp.features.project_tools.header import Header, Parameter, parse_header

SPELLINGS = {"STR": "string", "path": "string", "int": "integer", "Float": "number", "list": "array", "obj": "object"}


def test_a_header_means_the_same_however_it_is_written():
    pick = random.Random(1)
    for _ in range(500):
        declared = [(f"p{n}", pick.choice([*SPELLINGS]), pick.random() < 0.5) for n in range(pick.randrange(5))]
        comments = [
            "Ignored.",
            pick.choice(["@description", "@DESC"]) + " Café #1",
            "and more",
            "@author A",
            "Ignored.",
        ]
        for name, word, required in declared:
            comments += [f"{pick.choice(['@param', '@Arg'])}\t{'*' * required}{name}  {word} a  b", "Ignored."]
        prefix = pick.choice(["#", "//", "--", "##", "  #"]) + pick.choice(["", " ", "\t"])
        lines = [*pick.choice([[], ["#!/bin/x"], ["#!/bin/x", ""]]), *(prefix + comment for comment in comments)]
        lines += [pick.choice(["", "code"]), f"{prefix}@param late"]
        data = pick.choice(["\n", "\r\n", " \n"]).join(lines).encode(pick.choice(["utf-8", "utf-8-sig"]))

        parameters = tuple(Parameter(name, SPELLINGS[word], "a  b", required) for name, word, required in declared)
        assert parse_header(data) == Header("Café #1\nand more", parameters)


def test_any_bytes_give_a_valid_schema_or_a_reason():
    pick = random.Random(2)
    pieces = [b"\n# @param ", b"\n#@kind ", b"\n# @timeout ", b"\n# ", b"*", b"a", b" ", b"1", b"read", b"\xff", b"\0"]
    for _ in range(1000):
        with contextlib.suppress(ToolError):
            header = parse_header(b"# @desc D" + b"".join(pick.choices(pieces, k=pick.randrange(12))))
            Draft202012Validator.check_schema(header.schema())


def test_only_eighty_lines_count():
    header = parse_header(b"# @desc D\n# @timeout 2m\n" + b"#\n" * 77 + b"# @param last\n# @param beyond\n")

    assert header == Header("D", (Parameter("last", "string", "", False),), timeout=120)
