"""Has the model invent a voice with a given gender, pitch and speed."""

from msgspec.structs import asdict

from tokenwire_router.bicodec.spec import GLOBAL_CODES_PER_VOICE
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.generation import Listener
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.spark.prompts import SparkPrompts
from tokenwire_router.speech.voice_store import VoiceAttributes, VoiceStyle

# The model picks a voice to suit the text in its prompt, so that is a plain one.
_TEXT = "Good morning. Here is a short summary of what we have planned for today."


async def design_voice(
    permit: Permit, prompts: SparkPrompts, attributes: VoiceAttributes, seed: int | None
) -> tuple[list[int], VoiceStyle]:
    async def choose(step: int, prompt: list[int], group: str, count: int) -> list[int]:
        request = prompts.choice_request(prompt, group, count)
        step_seed = None if seed is None else seed + step
        with permit.generate(request, Listener(), seed=step_seed) as generation:
            await generation.wait()
        values = {token_id: value for value, token_id in enumerate(prompts.token_groups[group])}
        chosen = [values[token_id] for token_id in generation.token_ids if token_id in values]
        if len(chosen) != count:
            raise Failure(
                Kind.INTERNAL,
                f"No voice could be created: the {permit.model.engine} engine gave {len(chosen)} "
                f"{group} tokens, not {count}. A voice from codes or a sample needs none.",
                code="speech_failed",
            )
        return chosen

    prefix = prompts.design_prefix(_TEXT, attributes)
    [pitch] = await choose(0, prefix, "pitch_value", 1)
    [speed] = await choose(
        1, [*prefix, prompts.token_groups["pitch_value"][pitch]], "speed_value", 1
    )
    prompt = prefix + prompts.design_values(pitch, speed)
    global_codes = await choose(2, prompt, "bicodec_global", GLOBAL_CODES_PER_VOICE)
    return global_codes, VoiceStyle(**asdict(attributes), pitch_value=pitch, speed_value=speed)
