"""Run a strategy on many problems, and grade what it answers."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tersely.core.concurrency import in_turn
from tersely.core.decoding import Decoding
from tersely.core.errors import CallError, Stopped, printable
from tersely.core.progress import note, progress
from tersely.core.results import Sample
from tersely.core.thinking import OPEN, thinking_end, with_think_tags
from tersely.core.trajectory import Trajectory
from tersely.data.rows import Row
from tersely.evaluation.samples import grade_trajectory
from tersely.inference.context import SolverContext, derive_seed
from tersely.inference.sampler import Capability, Request, Sampler, using
from tersely.strategies.base import Strategy

SHOWN = 3_000  # characters of an example


class Outcome(NamedTuple):
    samples: list[Sample]
    seconds: float  # what its calls took when they were made, whichever strategy first asked for them


async def run_all(
    strategies: Mapping[str, Strategy],
    needs: Mapping[str, Collection[Capability]],
    sampler: Sampler,
    rows: Sequence[Row],
    decoding: Decoding,
    seed: int,
    samples: int = 1,
) -> dict[str, Outcome]:
    outcomes = {}
    async with using(sampler, needs):
        for name, strategy in strategies.items():
            outcomes[name] = await run(strategy, sampler, rows, decoding, seed, samples, name)
            if rows and all(sample.finish_reason == "error" for sample in outcomes[name].samples):
                raise Stopped(f"every call failed: {outcomes[name].samples[0].reason}")
    return outcomes


async def run(
    strategy: Strategy,
    sampler: Sampler,
    rows: Sequence[Row],
    decoding: Decoding,
    seed: int,
    samples: int = 1,
    label: str = "sampling",
) -> Outcome:
    """Answer each row `samples` times. The gold answers come in only once the strategy is done."""
    wanted = [(row, index) for row in rows for index in range(samples)]

    async def answer(each: tuple[Row, int]) -> tuple[SolverContext, Trajectory | CallError]:
        row, index = each
        problem = row.task.blind(row.problem)
        context = SolverContext(sampler, row.task, problem, decoding, derive_seed(seed, index))
        try:
            return context, await strategy.answer(context)
        except CallError as error:
            return context, error
        finally:
            advance()

    with progress(label, len(wanted)) as advance:
        answered = await in_turn(answer, wanted, sampler.concurrency)
    contexts, answers = [context for context, _ in answered], _reopened([answer for _, answer in answered])
    graded = [_grade(*each, own, answer) for each, own, answer in zip(wanted, contexts, answers, strict=True)]
    seconds = sum(each.scorer_seconds + sum(call.usage.seconds for call in each.calls) for each in contexts)
    return Outcome(graded, seconds)


def _reopened(answers: list[Trajectory | CallError]) -> list[Trajectory | CallError]:
    """A server may not say that its template opens the thinking tag. It shows when replies only close it."""
    replies = {at: each for at, each in enumerate(answers) if not isinstance(each, CallError)}
    bare = {at: reply for at, reply in replies.items() if OPEN not in with_think_tags(reply.response)}
    closing = sum(thinking_end(reply.response) is not None for reply in bare.values())
    for at, reply in bare.items() if closing and 4 * closing >= len(bare) else ():
        answers[at] = Trajectory.of(f"{OPEN}\n{reply.response}", reply.finish_reason)
    return answers


def show_example(sampler: Sampler, row: Row) -> None:
    """One problem as the model will see it, so that a misread file is noticed before any long work."""
    prompt = sampler.render(Request.of(sampler.metadata, row.task, row.problem, 0)).strip()
    if len(prompt) > SHOWN:
        prompt = f"{prompt[: SHOWN // 2]}\n[{len(prompt) - SHOWN:,} more characters]\n{prompt[-SHOWN // 2 :]}"
    gold = row.task.gold(row.problem) or "any that the rules accept"
    shown = "\n".join(f"  | {line}" for line in prompt.split("\n"))
    note(printable(f"the first problem, as the model will see it:\n{shown}\nits gold answer: {gold[:SHOWN]}"))


def _grade(row: Row, index: int, context: SolverContext, answer: Trajectory | CallError) -> Sample:
    trajectory = Trajectory.of("", "error") if isinstance(answer, CallError) else answer
    sample = grade_trajectory(row.task, row.problem, trajectory, row.id, row.answer)
    sample.sample, sample.tokens = index, context.tokens
    sample.reason = str(answer) if isinstance(answer, CallError) else sample.reason
    sample.prompt_tokens = context.prompt_tokens
    sample.estimated = any(reply.usage.estimated for reply in context.calls)
    if first := context.first:
        sample.first_correct = row.task.judge(row.problem, first).status == "correct"
    if len(context.reasoning) > 1:
        _charge_discarded(sample, context)
    return sample


def _charge_discarded(sample: Sample, context: SolverContext) -> None:
    """Every step that was written counts, and each further branch from one place is a backtrack."""
    texts = {text for pair in context.reasoning for text in pair}
    traces = {text: context.task.read_trace(context.problem, text) for text in texts}

    def added(measure: str) -> int:
        return sum(getattr(traces[b], measure) - getattr(traces[a], measure) for a, b in context.reasoning)

    branches = len(context.reasoning) - len({prefill for prefill, _ in context.reasoning})
    sample.steps = max(sample.steps, added("length"))
    sample.invalid_steps = max(sample.invalid_steps, added("invalid_steps"))
    sample.backtracks = max(sample.backtracks, added("backtracks")) + branches
