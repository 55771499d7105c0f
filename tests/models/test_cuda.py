import pytest
import torch

from tersely.core.decoding import PLAIN
from tersely.models.sampler import Response, sample
from tersely.models.scoring import read
from tersely.training.course import Example

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("compiled", ["0", "1"])
def test_bf16_on_a_gpu_agrees_with_fp32_on_a_cpu(twins, compiled, monkeypatch):
    monkeypatch.setenv("TERSELY_COMPILE", compiled)
    network = twins.network.cuda()
    responses = [Response((3, 4, 5)[: 1 + seed % 3], seed, 12, lambda ids: [7, 8]) for seed in range(6)]
    with torch.autocast("cuda", torch.bfloat16):
        sample(network, responses, PLAIN, {1})
        for each in responses:
            plain = twins.logprobs(each.prompt, each.ids)[range(len(each.ids)), each.ids].tolist()
            scored = read(network, [Example(list(each.prompt), each.ids, [])]).logp
            assert each.logprobs == pytest.approx(plain, abs=0.15)
            assert scored.tolist() == pytest.approx(plain, abs=0.15)
