import re
import runpy
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import tersely

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Ana has 3 apples and buys 4 more. How many apples does Ana have now?"

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    convert = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/speed/contenders/to_gguf.py"))[
        "convert"
    ]
    convert(SMOLLM2, folder / "model.gguf", chat=True)
    command = [
        "llama-server",
        "-m",
        folder / "model.gguf",
        "--port",
        "0",
        "-t",
        "1",
        "-np",
        "2",
        "-c",
        "2048",
    ]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while not (found := re.search(r"listening on (http://\S+)", (folder / "log").read_text())):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield found[1]
        finally:
            server.kill()
            (folder / "model.gguf").unlink()


@pytest.mark.parametrize("strategy", ["single", "cap:tokens=8,answer_tokens=2"])
def test_it_writes_what_the_local_model_does(url, strategy):
    served, local = (
        tersely.solve(m, QUESTION, strategy=strategy, max_tokens=12, temperature=0) for m in (url, SMOLLM2)
    )
    assert served == local.model_copy(update={"dtype": None}) and not served.estimated


def test_streams_and_log_probs_serve_a_search(url):
    solution = tersely.solve(
        url, QUESTION, strategy="beam:proposals=2,expansions=2,step_tokens=5", max_tokens=14
    )
    assert solution.tokens > 14 and len(solution.response.split()) > 5
