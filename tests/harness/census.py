"""Runs in the agent as its `sitecustomize`: on SIGUSR1, collects garbage and says what is in memory."""

import gc
import json
import os
import signal
from collections import Counter
from pathlib import Path

COUNTED = ("Gateway", "FeatureContext", "Session", "AssistantMessage", "ToolMessage")


def report(*_):
    gc.collect()
    kinds = [type(each) for each in gc.get_objects()]
    found = Counter(kind.__name__ for kind in kinds if str(kind.__module__).startswith("octomind_acp"))
    (draft := Path(os.environ["CENSUS"] + ".draft")).write_text(json.dumps({name: found[name] for name in COUNTED}))
    draft.replace(os.environ["CENSUS"])


signal.signal(signal.SIGUSR1, report)
