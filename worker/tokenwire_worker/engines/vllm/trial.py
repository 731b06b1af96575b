"""Tries whether vLLM resumes grammars. Without our plugin it would silently start them again."""

import asyncio
import logging
from itertools import islice

from vllm import AsyncLLMEngine
from vllm.inputs import tokens_input

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_worker.engines.base import first_line
from tokenwire_worker.engines.rules import prefill_ids
from tokenwire_worker.engines.vllm.translation import to_sampling_params

log = logging.getLogger(__name__)


async def resumes_grammars(llm: AsyncLLMEngine, model: pb.Model, num_ranks: int) -> bool:
    """Resumes a grammar of two tokens after the first, at each data-parallel rank."""
    ends = {*model.end_token_ids, llm.tokenizer.eos_token_id}
    first, second = islice((n for n in range(model.vocab_size) if n not in ends), 2)
    request = pb.GenerateRequest(
        prompt_ids=[first],
        resumed_ids=[first],
        max_tokens=2,
        grammar=pb.Grammar(lark=f"start: <[{first}]> <[{second}]>"),
    )

    async def goes_on(rank: int) -> bool:
        prompt, params = tokens_input(prefill_ids(request)), to_sampling_params(request, model)
        results = llm.generate(prompt, params, f"trial-{rank}", data_parallel_rank=rank)
        return [n async for result in results for n in result.outputs[0].token_ids] == [second]

    try:
        if all(await asyncio.gather(*map(goes_on, range(num_ranks)))):
            return True
        cause = (
            "vLLM has not loaded the plugin 'tokenwire'. Install this package on each node, "
            "and name the plugin in VLLM_PLUGINS if that is set"
        )
    except Exception as error:
        cause = f"a trial failed: {first_line(error)}"
    log.warning("Constrained output cannot be resumed at this worker, because %s", cause)
    return False
