"""Valid inputs for each target to start from: the files that ship, the docs' examples, and a few written here."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def _files(pattern):
    return [path.read_bytes() for path in sorted(ROOT.glob(pattern))]


def _examples(*pages):
    texts = [text for page in pages for text in _files(f"docs/{page}.md")]
    return [block for text in texts for block in re.findall(rb"(?s)```toml\n(.*?)```", text)]


def _events(*events):
    return [b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)]


_CALL = {"index": 0, "id": "c", "function": {"name": "view", "arguments": "{}"}, "extra_content": {"a": 1}}
_CHAT = _events(
    {"choices": [{"delta": {"reasoning": "a", "reasoning_details": [{"type": "t", "index": 0, "text": "a"}]}}]},
    {"choices": [{"delta": {"content": "Hi", "tool_calls": [_CALL]}, "finish_reason": "stop"}]},
    {"usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 8, "cached_tokens": 1, "cost": 0.5}},
)
_MESSAGES = _events(
    {"type": "message_start", "message": {"usage": {"input_tokens": 3}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "signature": "s"}},
    {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "Hi"}},
    {"type": "content_block_start", "index": 2, "content_block": {"type": "tool_use", "id": "c", "name": "view"}},
    {"type": "content_block_delta", "index": 2, "delta": {"partial_json": "{}"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
)
_RESPONSES = _events(
    {"type": "response.output_item.done", "output_index": 0, "item": {"type": "reasoning", "content": "a"}},
    {"type": "response.output_item.added", "output_index": 1, "item": {"type": "message", "id": "m"}},
    {"type": "response.output_text.delta", "output_index": 1, "delta": "Hi"},
    {"type": "response.output_item.done", "output_index": 2, "item": {"type": "function_call", "name": "view"}},
    {"type": "response.completed", "response": {"usage": {"input_tokens": 3, "output_tokens": 2, "cost": 1}}},
)
_FRAMES = [
    b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1,"clientCapabilities":{}}}',
    b'{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":1}}\n{"id":1,"result":{}}',
]
_HEADER = b"""#!/bin/sh
# @description Greets
# @kind read
# @timeout 1.5m
# @param *n int how often
# @param x number
# @param l list
# @param s string

n=3 x=1.5 l=[1,"a"] s="a b"
"""
_MEMORY = b"""---
title: "Tabs"
importance: 0.5  # a guess
tags: ["a", "b"]
related:
  - "c"
  - d: {e: [f]}
    g: 'h'
created: 2027-01-05T09:00:00Z
use_count: 1
quote: |
  Use tabs.
---
Indent with tabs.
"""
_PROSE = b"Never push. Use these:\n- `a`\n```py\n<sup>done</sup>\n```\n<log>x</log> Fix it. <sup>done - ok</sup>"

SEEDS = {
    "frames": _FRAMES,
    "sse": [b"\xef\xbb\xbfevent: a\r\ndata: 1\rdata: 2\n\n: b\n\n"],
    "chat": _CHAT,
    "messages": _MESSAGES,
    "responses": _RESPONSES,
    "header": [_HEADER],
    "rules": [rb"file(*.py) content(c++) match(\bfix(es)?\b [a-z]{2}) semantic(write tests, 0.5) env(A=b)"],
    "front": [_MEMORY, *(text[:600] for text in _files("octomind_acp/tap/skills/*/SKILL.md"))],
    "memory": [_MEMORY],
    "target": [rb"+shell(command=^git\s+(push|\w{1,3}))", b"-filesystem-read"],
    "guardrails": _examples("guardrails"),
    "times": [b"in 1h30m", b"2 days", b"tomorrow at 3:30pm", b"2027-03-22 15:30:01", b"*/5 9 L 1-3 5#2"],
    "log": _files("tests/fuzzing/session.jsonl"),
    "manifest": _files("octomind_acp/tap/agents/*/chief.toml") + _examples("agents"),
    "workflow": _files("octomind_acp/tap/workflows/*.toml") + _examples("workflows"),
    "config": [*_examples("configuration", "mcp", "models", "pipes"), b"export A='b' # c\nD=\"e\\n\"\n"],
    "tags": [_PROSE],
    "prose": [_PROSE],
}
