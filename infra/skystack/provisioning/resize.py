"""Updates a cluster around its head node: workers are added, removed, or made in place of lost ones."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from skystack.clouds.machines import Machines
from skystack.clouds.model import Node
from skystack.clusters import health, index, lookup
from skystack.clusters.record import ABSENT, Record
from skystack.clusters.verifier import Goal, verify
from skystack.compiler import replacement
from skystack.compiler.spec import Consent
from skystack.engine.stack import Stack
from skystack.engine.state import State
from skystack.errors import EngineError, SkystackError
from skystack.provisioning import power
from skystack.system.reporting import Reporter


@dataclass(frozen=True)
class Resize:
    record: Record
    state: State
    wanted: Machines

    @property
    def dropped(self) -> list[Node]:
        ids = {node_id for rank, node_id in self.state.nodes_by_rank.items() if rank >= self.wanted.count}
        return [node for node in self.record.nodes if node.id in ids]

    @property
    def lost(self) -> list[Node]:
        return [node for node in self.record.nodes if node.state in ABSENT and node not in self.dropped]

    @property
    def has_lost_head(self) -> bool:
        return any(node.id == self.state.nodes_by_rank.get(0) for node in self.lost)

    def run(self, stack: Stack, up: Callable[[Consent | None], None], reporter: Reporter, *, until_up: bool) -> None:
        record, before = self.record, lookup.machines_of(self.record)
        for node in self.lost:
            reporter.warn(f"{record.name}: {health.describe(node)}. Making a blank worker in its place.")
        kept = [node.id for node in record.nodes if node not in (*self.lost, *self.dropped)]
        power.start_nodes(record.cluster, kept, reporter, until_up=until_up)
        if self.lost:
            stack.refresh(self.state)
        reporter.step(f"Updating {record.name}")
        try:
            up(replacement.consent_for(before, self.wanted) if before and self.wanted.count < before.count else None)
        except EngineError:
            if len(kept) < self.wanted.count and not ((now := index.get(record.name)) and now.is_settled):
                self._take_back(stack, reporter)
            raise
        if self.dropped and (now := index.get(record.name)):
            verify(now.cluster, Goal.ORPHANS_GONE, reporter, spare=now.node_ids)

    def _take_back(self, stack: Stack, reporter: Reporter) -> None:
        """Deletes the workers of a failed update. Autostop would not end one that no agent has reached."""
        reporter.step("Removing the workers that were just made")
        verify(self.record.cluster, Goal.ORPHANS_GONE, reporter, spare=self.record.node_ids)
        # The next launch does this too, if it fails here.
        with suppress(SkystackError):
            stack.refresh(stack.state() or self.state)
