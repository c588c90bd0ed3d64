"""Writes the config and the tap files that define capabilities."""

from harness.mcp_servers import UNRULY, table


def provider(name, allowed=("pid",), more="", deps=()):
    grants = f"[roles.mcp]\nserver_refs = ['{name}']\nallowed_tools = {list(allowed)}\n"
    head = f"# Title: The {name}\n# Description: Works the {name}.\n[deps]\nrequire = {list(deps)}\n"
    return head + grants + table(name, UNRULY, more)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8", newline="")


def configure(data, text):
    write(data / "config" / "more.toml", text)
