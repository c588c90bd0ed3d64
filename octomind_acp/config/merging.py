"""The order of config files, and how a later one is laid over an earlier one."""

from typing import Any

from octomind_acp.core.codec import Json


def load_order(file_name: str) -> tuple[int, str, str]:
    """Sort key: `config.toml`, then the rest alphabetically, then `mcp-*.toml`."""
    name = file_name.lower()
    return (0 if name == "config.toml" else 2 if name.startswith("mcp-") else 1), name, file_name


def merge(earlier: Json, later: Json) -> Json:
    """Tables merge key by key, arrays of tables are joined, and the rest is replaced. Changes neither input."""
    return earlier | {key: _merge_value(earlier.get(key), value) for key, value in later.items()}


def _merge_value(earlier: Any, later: Any) -> Any:
    if isinstance(later, dict):
        return merge(earlier if isinstance(earlier, dict) else {}, later)
    if _is_table_array(later):
        return _last_of_each_name((earlier if _is_table_array(earlier) else []) + later)
    return later


def _is_table_array(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(entry, dict) for entry in value)


def _last_of_each_name(tables: list[Json]) -> list[Json]:
    """A table takes the place of an earlier one of its name. Those with no name are all kept."""
    by_name = {
        table["name"] if isinstance(table.get("name"), str) else place: table for place, table in enumerate(tables)
    }
    return list(by_name.values())
