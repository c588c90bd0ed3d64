"""The several spellings of an agent's `domain:name` tag."""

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
    """A bare domain, and the former name of a domain's lead, both mean `<domain>:chief`."""
    domain, colon, name = tag.partition(":")
    return f"{domain}:chief" if not colon or name == _FORMER_LEADS.get(domain) else tag


def spellings(tag: str) -> list[str]:
    """The keys under which `[taps]` may name this agent, the most exact first."""
    domain, current = tag.partition(":")[0], canonical(tag)
    former = [f"{domain}:{_FORMER_LEADS[domain]}"] if current == f"{domain}:chief" and domain in _FORMER_LEADS else []
    return [tag, current, *former, domain]
