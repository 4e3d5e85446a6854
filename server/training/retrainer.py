"""Training the chosen coalitions for real, in the same exchanges as the main model.

Each training counts its own rounds. It moves on only when all of its members have answered, so one
that lacks a member falls behind, and makes the round up later. See docs/retraining.md, "Faults".
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.protocol.requests import Train
from fedtally.common.seeds import derive_seed
from fedtally.common.util.progress import log, report_progress
from fedtally.server.context import Coordinator
from fedtally.server.evidence.parts import CoalitionTraining, LeftOut
from fedtally.server.evidence.schema import Evidence
from fedtally.server.federation.fedavg import Coalition, CoalitionRound, fedavg_round
from fedtally.server.training.unfinished import Progress, UnfinishedStore

Planner = Callable[[Mapping[str, int]], list[CoalitionTraining]]
"""From the most trainings that some members accept, to the trainings, the most useful first."""

# Trainings under way at once: at most this many, whose members' answers take at most these bytes.
_MAX_UNDER_WAY: Final = 512
_MAX_ANSWER_BYTES: Final = 2**28
# Once the main model is trained, a training is left out when it has missed a round this often.
_ATTEMPTS: Final = 3


class Retrainer:
    """Takes the planned trainings through their rounds, in waves that bound the memory."""

    def __init__(self, coordinator: Coordinator, evidence: Evidence, planner: Planner) -> None:
        self._coordinator = coordinator
        self._federation = coordinator.federation
        self._roster = coordinator.federation.roster
        self._profiles = evidence.metadata.profiles
        # Round one's rules, whatever has changed since, so that all trainings are comparable.
        self._settings = evidence.metadata.settings
        self._planner = planner
        self._model_bytes = sum(array.nbytes for array in coordinator.initial.values())
        self._starts = {0: coordinator.initial}
        self.store = UnfinishedStore(coordinator.out)
        self.everyone = CoalitionTraining(members=evidence.names)
        self.trained: list[CoalitionTraining] = []
        """The trainings whose final models are in `store`."""
        self.left_out: list[LeftOut] = []
        self.plan: list[CoalitionTraining] = []
        self._under_way = self.store.under_way()
        self._make_plan()

    def adopt(self, progress: Progress) -> None:
        """Take the main model as everyone's training so far, if that is what it is."""
        is_ahead = progress.round > self._round_of(self.everyone)
        if is_ahead and self.everyone in self._unfinished():
            self._advance(self.everyone, progress)

    def round_beside(self, main: Sequence[Coalition], round_number: int) -> list[CoalitionRound]:
        """Run one round of FedAvg for `main`, and the next round of the trainings that are due."""
        return self._exchange(main, round_number)[0]

    def finish(self) -> None:
        """Run the rounds that remain after the main model's, or leave their trainings out."""
        misses: Counter[CoalitionTraining] = Counter()
        while unfinished := self._unfinished():
            self._report_progress()
            if not self._due():
                self._federation.wait_for_members()
            if not self._due():
                self._leave_out_the_unconnected(unfinished)
                continue
            _, missing = self._exchange([], 0)
            misses = Counter({training: misses[training] + 1 for training in missing})
            for training, names in missing.items():
                if misses[training] >= _ATTEMPTS:
                    self._leave_out(training, self._why_missing(names[0]))
        self._report_progress()

    def _make_plan(self) -> None:
        self.plan = self._planner(self._roster.limits)
        self.trained = [each for each in self.plan if self.store.trained(each)]
        unfinished = set(self._unfinished())
        self._under_way = {k: v for k, v in self._under_way.items() if k in unfinished}

    def _exchange(
        self, main: Sequence[Coalition], round_number: int
    ) -> tuple[list[CoalitionRound], dict[CoalitionTraining, list[str]]]:
        """Return the results for `main`, and the members that each training lacked."""
        while True:
            limits = dict(self._roster.limits)
            due = self._due(main)
            coalitions = [*main, *map(self._coalition, due)]
            results = fedavg_round(self._federation, coalitions, round_number)
            if self._roster.limits == limits:
                break
            self._make_plan()  # for a limit that is news. The round is then asked for again

        missing = {}
        for training, result in zip(due, results[len(main) :], strict=True):
            if names := [name for name in training.members if name not in result.local_models]:
                missing[training] = names
            else:
                progress = Progress(self._round_of(training) + 1, result.after, result.moments)
                self._advance(training, progress)
        if due:
            self.store.save_under_way(self._under_way)
        return results[: len(main)], missing

    def _due(self, main: Sequence[Coalition] = ()) -> list[CoalitionTraining]:
        """Return the trainings for the next exchange: those under way, and more if they fit."""
        connected = self._federation.nodes().keys()
        wave = list(self._under_way)
        answers = sum(len(training.members) for training in wave)
        for training in self._unfinished():
            if training in self._under_way or not connected >= set(training.members):
                continue
            answers += len(training.members)
            is_full = answers * self._model_bytes > _MAX_ANSWER_BYTES or len(wave) >= _MAX_UNDER_WAY
            if wave and is_full:
                break
            wave.append(training)
        if main and self._roster.limits and not self._is_everyones(main):
            # It is not counted against a member's limit, so it can't come on top of it.
            wave = [training for training in wave if training != self.everyone]
        return [training for training in wave if connected >= set(training.members)]

    def _is_everyones(self, main: Sequence[Coalition]) -> bool:
        """Tell whether everyone's training is about to repeat the main model's, and so is free."""
        everyones = self._coalition(self.everyone)
        recipe = Train.in_round(self._round_of(self.everyone) + 1, self._coordinator.settings)
        return (
            everyones.recipe == recipe
            and everyones.weights.keys() == main[0].weights.keys()
            and hash_of_arrays(everyones.model) == hash_of_arrays(main[0].model)
        )

    def _coalition(self, training: CoalitionTraining) -> Coalition:
        """Return a training's next round."""
        seed = self._settings.seed
        if training.repeat:
            seed = derive_seed(seed, "repeat", training.repeat)
        if training.repeat not in self._starts:
            task = self._coordinator.task
            self._starts[training.repeat] = task.initial_weights(seed, self._coordinator.validation)
        progress = self._under_way.get(training) or Progress(0, self._starts[training.repeat])
        recipe = Train.in_round(progress.round + 1, self._settings)
        # As fractions, like the main model's, or everyone's model would part from it by rounding.
        total = sum(self._profiles[name].examples for name in training.members)
        return Coalition(
            progress.model,
            {name: self._profiles[name].examples / total for name in training.members},
            progress.moments,
            recipe.model_copy(update={"seed": seed}),
            may_stack=training != self.everyone,
        )

    def _advance(self, training: CoalitionTraining, progress: Progress) -> None:
        if progress.round < self._settings.training.rounds:
            self._under_way[training] = progress
            return
        self.store.save_trained(training, progress)
        self._under_way.pop(training, None)
        self.trained.append(training)

    def _round_of(self, training: CoalitionTraining) -> int:
        return self._under_way[training].round if training in self._under_way else 0

    def _unfinished(self) -> list[CoalitionTraining]:
        ended = {*self.trained, *(each.training for each in self.left_out)}
        return [training for training in self.plan if training not in ended]

    def _leave_out_the_unconnected(self, trainings: Sequence[CoalitionTraining]) -> None:
        connected = self._federation.nodes()
        for training in trainings:
            if away := [name for name in training.members if name not in connected]:
                self._leave_out(training, f"{away[0]} was not connected")

    def _leave_out(self, training: CoalitionTraining, reason: str) -> None:
        if all(each.reason != reason for each in self.left_out):
            log.warning("Some coalitions are left out, because %s. --resume tries again.", reason)
        self._under_way.pop(training, None)
        self.left_out.append(LeftOut(training=training, reason=reason))

    def _why_missing(self, name: str) -> str:
        failure = self._roster.failures.get(name)
        return f"{name} {failure.reason}" if failure else f"its model diverged at {name}"

    def _report_progress(self) -> None:
        if self.plan:
            ended = len(self.plan) - len(self._unfinished())
            report_progress("Retraining coalitions", ended, len(self.plan))
