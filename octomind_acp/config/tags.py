"""Converts between the spellings of an agent's `domain:name` tag."""

_FORMER_LEADS = {
    "assistant": "concierge",
    "developer": "cto",
    "device": "operator",
    "octomind": "assistant",
    "octoweb": "assistant",
    "shopping": "advisor",
    "travel": "planner",
    "video": "producer",
} | dict.fromkeys(("browser", "chef", "coach", "devops", "doctor", "lawyer", "tutor", "vet"), "general")


def canonical(tag: str) -> str:
    """Return a tag's current spelling. A bare domain and the former name of its lead both mean `<domain>:chief`."""
    domain, colon, name = tag.partition(":")
    return f"{domain}:chief" if not colon or name == _FORMER_LEADS.get(domain) else tag


def domain_of(tag: str) -> str:
    return tag.partition(":")[0]


def former_lead(domain: str) -> list[str]:
    """Return what the domain's chief was once called, if anything."""
    return [f"{domain}:{_FORMER_LEADS[domain]}"] if domain in _FORMER_LEADS else []


def spellings(tag: str) -> list[str]:
    """Return the keys under which `[taps]` may name this agent, the most exact first."""
    domain, current = domain_of(tag), canonical(tag)
    return [tag, current, *(former_lead(domain) if current == f"{domain}:chief" else []), domain]
