"""Run a strategy on many problems, and grade what it answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tersely.core.concurrency import in_turn
from tersely.core.decoding import Decoding
from tersely.core.errors import CallError, Stopped, printable
from tersely.core.progress import note, progress
from tersely.core.records import Reply
from tersely.core.results import Sample
from tersely.core.thinking import OPEN, thinking_end, with_think_tags
from tersely.data.rows import Row
from tersely.models.base import Backend, Need, using
from tersely.models.job import Job, derive_seed
from tersely.strategies.base import Strategy
from tersely.tasks.verdicts import grade_response, judge, read_trace

SHOWN = 3_000  # characters of an example


class Outcome(NamedTuple):
    samples: list[Sample]
    seconds: float  # what its calls took when they were made, whichever strategy first asked for them


async def run_all(
    strategies: Mapping[str, Strategy],
    needs: Mapping[str, Collection[Need]],
    backend: Backend,
    rows: Sequence[Row],
    decoding: Decoding,
    seed: int,
    samples: int = 1,
) -> dict[str, Outcome]:
    outcomes = {}
    async with using(backend, needs):
        for name, strategy in strategies.items():
            outcomes[name] = await run(strategy, backend, rows, decoding, seed, samples, name)
            if all(sample.finish_reason == "error" for sample in outcomes[name].samples):
                raise Stopped(f"every call failed: {outcomes[name].samples[0].reason}")
    return outcomes


async def run(
    strategy: Strategy,
    backend: Backend,
    rows: Sequence[Row],
    decoding: Decoding,
    seed: int,
    samples: int = 1,
    label: str = "sampling",
) -> Outcome:
    """Answer each row `samples` times. The gold answers come in only once the strategy is done."""
    wanted = [(row, index) for row in rows for index in range(samples)]

    async def answer(each: tuple[Row, int]) -> tuple[Job, Reply | CallError]:
        row, index = each
        job = Job(backend, row.task, row.task.blind(row.problem), decoding, derive_seed(seed, index))
        try:
            return job, await strategy.answer(job)
        except CallError as error:
            return job, error
        finally:
            advance()

    with progress(label, len(wanted)) as advance:
        answered = await in_turn(answer, wanted, backend.width)
    jobs, answers = [job for job, _ in answered], _reopened([answer for _, answer in answered])
    graded = [_grade(*each, job, answer) for each, job, answer in zip(wanted, jobs, answers, strict=True)]
    seconds = sum(job.scoring_seconds + sum(r.seconds for r in job.replies) for job, _ in answered)
    return Outcome(graded, seconds)


def _reopened(answers: list[Reply | CallError]) -> list[Reply | CallError]:
    """A server may not say that its template opens the thinking tag. It shows when replies only close it."""
    bare = {a for a in answers if isinstance(a, Reply) and OPEN not in with_think_tags(a.text)}
    closing = sum(thinking_end(answer.text) is not None for answer in bare)
    if not closing or 4 * closing < len(bare):
        return answers
    return [
        replace(a, text=f"{OPEN}\n{a.text}") if isinstance(a, Reply) and a in bare else a for a in answers
    ]


def show_example(backend: Backend, row: Row) -> None:
    """One problem as the model will see it, so that a misread file is noticed before any long work."""
    prompt = backend.show(backend.card.request(row.task, row.problem, 0)).strip()
    if len(prompt) > SHOWN:
        prompt = f"{prompt[: SHOWN // 2]}\n[{len(prompt) - SHOWN:,} more characters]\n{prompt[-SHOWN // 2 :]}"
    gold = row.task.gold(row.problem) or "any that the rules accept"
    shown = "\n".join(f"  | {line}" for line in prompt.split("\n"))
    note(printable(f"the first problem, as the model will see it:\n{shown}\nits gold answer: {gold[:SHOWN]}"))


def _grade(row: Row, index: int, job: Job, answer: Reply | CallError) -> Sample:
    text, ending = ("", "error") if isinstance(answer, CallError) else (answer.text, answer.ending)
    sample = grade_response(
        row.task, row.problem, text, ending, id=row.id, sample=index, answer=row.answer, tokens=job.tokens
    )
    sample.reason = str(answer) if isinstance(answer, CallError) else sample.reason
    sample.prompt_tokens = job.prompt_tokens
    sample.estimated = any(reply.estimated for reply in job.replies)
    if first := job.first:
        sample.first_correct = judge(row.task, row.problem, first.text, first.ending).status == "correct"
    if len(job.written) > 1:
        _charge_discarded(sample, job)
    return sample


def _charge_discarded(sample: Sample, job: Job) -> None:
    """Every step that was written counts, and each further branch from one place is a backtrack."""
    texts = {text for lead, piece in job.written for text in (lead, lead + piece)}
    traces = {text: read_trace(job.task, job.problem, text) for text in texts}

    def added(measure: str) -> int:
        return sum(getattr(traces[a + b], measure) - getattr(traces[a], measure) for a, b in job.written)

    branches = len(job.written) - len({lead for lead, _ in job.written})
    sample.steps = max(sample.steps, added("length"))
    sample.invalid_steps = max(sample.invalid_steps, added("invalid_steps"))
    sample.backtracks = max(sample.backtracks, added("backtracks")) + branches
