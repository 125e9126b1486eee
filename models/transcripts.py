"""Fetch the public repositories of sources.tsv, and lay their transcripts out as agents' homes.

Usage: python -m models.transcripts WORK

It writes WORK/PART/OWNER/{claude,codex}. The repositories' owners record sessions with the Entire CLI, which commits
each transcript, again and again as it grows, to refs with "entire" in their names. The longest copy is kept.
"""

import csv
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

SOURCES = Path(__file__).with_name("sources.tsv")
REFS = "refs/*entire*"
MAX_BYTES = 4 << 20  # the shipped model's data has no longer transcript

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SESSION_ID = re.compile(f'"sessionId": ?"({_UUID})"'.encode())
_ROLLOUT = re.compile(rf"(\d{{4}})-(\d\d)-(\d\d)T[\d-]{{8}}-{_UUID}")
_SUBAGENT = re.compile(r"agent-\w+\.jsonl")


class Repository(NamedTuple):
    name: str
    part: str  # train or test
    until: str  # later commits are left out, so that the data stays the same
    licence: str

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]


def repositories() -> list[Repository]:
    return [Repository(*row) for row in csv.reader(SOURCES.read_text().splitlines()[1:], delimiter="\t")]


def fetch(url: str, clone: Path) -> None:
    if not clone.exists():
        subprocess.run(["git", "init", "--quiet", "--bare", partial := clone.with_suffix(".partial")], check=True)
        refs = subprocess.check_output(["git", "ls-remote", "--refs", url, REFS], text=True).split()[1::2]
        wanted = "".join(f"+{ref}:{ref}\n" for ref in refs)
        subprocess.run(["git", "-C", partial, "fetch", "--quiet", "--stdin", url], input=wanted, text=True, check=True)
        partial.rename(clone)


def logs_in(clone: Path, until: str) -> Iterator[tuple[str, bytes]]:
    """Every version of every JSON Lines file, with its name."""
    listing = ["rev-list", "--objects", "--missing=allow-any", f"--until={until}", f"--glob={REFS}"]
    objects = [line.partition(b" ") for line in subprocess.check_output(["git", "-C", clone, *listing]).splitlines()]
    reading = ["git", "-C", clone, "cat-file", "--batch=%(objectsize)"]
    with subprocess.Popen(reading, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
        for digest, _, path in objects:
            if path.endswith(b".jsonl"):
                git.stdin.write(digest + b"\n")
                git.stdin.flush()
                if (size := git.stdout.readline().strip()).isdigit():
                    yield PurePosixPath(path.decode(errors="replace")).name, git.stdout.read(int(size) + 1)[:-1]


def place_of(name: str, log: bytes, project: str) -> Path | None:
    """Where its agent would have written it. None for another agent's log."""
    try:
        first = json.loads(log[: log.index(b"\n")])
    except ValueError:
        first = None
    if isinstance(first, dict) and first.get("type") == "session_meta":
        stem = f"{first['timestamp'][:19].replace(':', '-')}-{first['payload']['id']}"
        day = _ROLLOUT.fullmatch(stem)
        return Path("codex/sessions", *day.groups(), f"rollout-{stem}.jsonl") if day else None
    # A resumed session begins with rows of the one before, so the last id is its own.
    if b'"parentUuid"' in log and (own := _SESSION_ID.match(log, max(log.rfind(b'"sessionId":'), 0))):
        session = Path("claude/projects", project, own[1].decode())
        return session / "subagents" / name if _SUBAGENT.fullmatch(name) else session.with_suffix(".jsonl")
    return None


def unpack(repository: Repository, work: Path, host: str = "https://github.com") -> None:
    fetch(f"{host}/{repository.name}", clone := work / "git" / f"{repository.name}.git")
    project = re.sub(r"\W", "-", f"/{repository.name}")
    for name, log in logs_in(clone, repository.until):
        if len(log) < MAX_BYTES and (place := place_of(name, log, project)) is not None:
            target = work / repository.part / repository.owner / place
            if len(log) > (target.stat().st_size if target.exists() else 0):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(log)


if __name__ == "__main__":
    for each in repositories():
        print(each.name, flush=True)
        unpack(each, Path(sys.argv[1]).absolute())
