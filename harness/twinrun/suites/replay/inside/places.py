"""Where the changed code runs: while weights load, in one of the model's modules, or elsewhere."""

from __future__ import annotations

from collections import defaultdict

import twinrun_arm

LOADING, ELSEWHERE, SERVING = "loading", "elsewhere", "serving"


class Places:
    def __init__(self) -> None:
        self.now = ELSEWHERE
        """An ordinary step, being compiled or not, does not show whether it is inside the model."""
        self.replaying = False
        self.modules: list[str] = []
        """Those that the replay is in, outermost first."""
        self.by_mark: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._told: set[tuple[str, str, str]] = set()

    def note(self, path: str, mark: str) -> bool:
        """Whether only the replay ran it."""
        if self.modules:
            self.by_mark[path, mark].add(self.modules[-1])
        elif self.now != SERVING and (path, mark, self.now) not in self._told:
            self._told.add((path, mark, self.now))
            twinrun_arm.report(suite="replay", place=self.now, path=path, mark=mark)
        return self.replaying
