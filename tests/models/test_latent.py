import pytest
import torch
from twins import example, sample, sequence

from tersely.core.decoding import PLAIN
from tersely.models.latent import Thoughts
from tersely.models.logprobs import compute_logprobs

MARKER, THOUGHTS = 23, 3
PROMPTS = [(1, 2, 3), (4, 5, 6, 7, 8, 9, 10), (1, 2, 3), (11,)]


def plain_logprobs(network, prompt, words):
    """One sequence with no cache or padding, read again from its start for every thought."""
    embed = network.get_input_embeddings()
    inputs = embed(torch.tensor([prompt]))
    for _ in range(THOUGHTS):
        thought = network(inputs_embeds=inputs, output_hidden_states=True).hidden_states[-1][:, -1:]
        inputs = torch.cat([inputs, thought], 1)
    inputs = torch.cat([inputs, embed(torch.tensor([words]))], 1)
    logits = network(inputs_embeds=inputs).logits[0, -len(words) - 1 : -1]
    return logits.log_softmax(-1)[range(len(words)), words]


def test_thoughts_are_sampled_and_learned_as_in_the_plain_twin(twins):
    twins.network.thoughts = Thoughts(MARKER, THOUGHTS)
    responses = [sequence(prompt, seed, THOUGHTS + 1 + 2 * seed) for seed, prompt in enumerate(PROMPTS)]
    sample(twins.network, responses, PLAIN, {0}, batch=3)
    assert all(response.ids[:THOUGHTS] == [MARKER] * THOUGHTS for response in responses)
    expected = torch.cat(
        [
            torch.cat([torch.zeros(THOUGHTS), plain_logprobs(twins.plain, r.prompt, r.ids[THOUGHTS:])])
            for r in responses
        ]
    )
    sampled = [logp for response in responses for logp in response.logprobs]
    assert sampled == pytest.approx(expected.tolist(), abs=1e-4)

    logp = compute_logprobs(twins.network, [example(list(r.prompt), r.ids) for r in responses]).logprobs
    torch.testing.assert_close(logp, expected, atol=1e-4, rtol=1e-4)
    logp.sum().backward()
    expected.sum().backward()
    for ours, theirs in zip(twins.network.parameters(), twins.plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-3, rtol=2e-3)
