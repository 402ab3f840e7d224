"""Input files for batch jobs."""

import json

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def prompts(count, word="Say"):
    return [{"model": "m", "prompt": f"{word} {number}"} for number in range(count)]


def jsonl(bodies, url=COMPLETIONS):
    rows = ({"custom_id": f"row-{at}", "method": "POST", "url": url, "body": body} for at, body in enumerate(bodies))
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
