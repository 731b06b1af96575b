"""Has the model invent a voice with a given gender, pitch and speed."""

from msgspec.structs import asdict

from tokenwire_router.bicodec.spec import GLOBAL_CODES_PER_VOICE
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.speech.spark.prompts import Prompts
from tokenwire_router.speech.voices import Attributes, Style

# The model picks a voice to suit the text in its prompt, so that is a plain one.
_TEXT = "Good morning. Here is a short summary of what we have planned for today."


async def design_voice(
    permit: Permit, prompts: Prompts, attributes: Attributes, seed: int | None
) -> tuple[list[int], Style]:
    async def choose(step: int, prompt: list[int], family: str, count: int) -> list[int]:
        request = prompts.choice_request(prompt, family, count)
        step_seed = None if seed is None else seed + step
        with permit.generate(request, lambda *_: None, seed=step_seed) as generation:
            await generation.wait()
        values = {token_id: value for value, token_id in enumerate(prompts.families[family])}
        chosen = [values[token_id] for token_id in generation.token_ids if token_id in values]
        if len(chosen) != count:
            raise Failure(
                Kind.INTERNAL,
                f"No voice could be created: the {permit.model.engine} engine gave {len(chosen)} "
                f"{family} tokens, not {count}. A voice from codes or a sample needs none.",
                code="speech_failed",
            )
        return chosen

    opening = prompts.design_opening(_TEXT, attributes)
    [pitch] = await choose(0, opening, "pitch_value", 1)
    [speed] = await choose(1, [*opening, prompts.families["pitch_value"][pitch]], "speed_value", 1)
    prompt = opening + prompts.design_values(pitch, speed)
    global_codes = await choose(2, prompt, "bicodec_global", GLOBAL_CODES_PER_VOICE)
    return global_codes, Style(**asdict(attributes), pitch_value=pitch, speed_value=speed)
