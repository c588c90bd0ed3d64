"""Fuzzes the parsers: `pip install -e '.[fuzz]'`, then `python tests/fuzzing/fuzz.py [--seconds N] [TARGET ...]`."""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris
from seeds import SEEDS

_LIMITS = ("-timeout=3", "-rss_limit_mb=512", "-max_len=16384")
_VALUES = (rb'"(?:\\.|[^"\\\n])*"|[\w.+-]+', rb"\[[^][]*\]|\{[^{}]*\}")  # plain ones, and lists and tables
_ODD = (b"null", b"true", b"-1", b"0", b"1e999", b"nan", b"9" * 400, b'""', b'"\\ud800"', b'"\\u0000"', b"[]", b"{}")


def mutate(data, most, seed):
    """Changed bytes seldom leave JSON or TOML valid, so half of the time a whole value is swapped."""
    chance = random.Random(seed)
    if chance.random() < 0.5 or not (tokens := list(re.finditer(chance.choice(_VALUES), data))):
        return atheris.Mutate(data, most)
    old, odd = chance.choice(tokens), chance.choice(_ODD)
    new = chance.choice([odd, odd, b"[%s]" % odd, chance.choice(tokens)[0]])
    return (data[: old.start()] + new + data[old.end() :])[:most]


def run(name, seconds):
    """In a process of its own, since libFuzzer ends the one that it runs in. A find stays in the folder."""
    corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    for number, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [*_LIMITS, f"-max_total_time={seconds}", f"-artifact_prefix={corpus}/", str(corpus)]
    done = subprocess.run([sys.executable, __file__, "--child", name, *options], capture_output=True)
    lines = (done.stderr + done.stdout).decode(errors="replace").splitlines()
    print(f"{name}:", "\n".join(lines[-25:]) if done.returncode else lines[-1], flush=True)
    return done.returncode


def main():
    if sys.argv[1:2] == ["--child"]:
        with atheris.instrument_imports(include=["octomind_acp"]):
            from targets import TARGETS
        atheris.Setup([sys.argv[0], *sys.argv[3:]], TARGETS[sys.argv[2]], custom_mutator=mutate)
        atheris.Fuzz()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=25, help="for each target")
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(SEEDS))
    options = parser.parse_args()
    if unknown := set(options.names) - set(SEEDS):
        parser.error(f"no such target: {', '.join(unknown)}")
    sys.exit(max(abs(run(name, options.seconds)) for name in options.names or SEEDS))


if __name__ == "__main__":
    main()
