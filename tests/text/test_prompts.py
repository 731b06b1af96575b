import pytest
from transformers import AutoTokenizer

from tests.support.conversations import conversation
from tests.support.processes import text_model_folder
from tests.support.text import SAMPLE, byte_fallback_tokenizer, metaspace_tokenizer, write_model
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_worker.checkpoint import Checkpoint

MODEL = pb.Model(name="m", context_length=8192)


def load(folder):
    return ModelTokenizer(Checkpoint(str(folder)).tokenizer_files)


def encode_chat(tokenizer, messages):
    return tokenizer.encode(tokenizer.render_chat(conversation(messages)))


@pytest.fixture(scope="module", params=[None, byte_fallback_tokenizer, metaspace_tokenizer])
def tokenizers(request, tmp_path_factory):
    """Ours and transformers' own, for the same model."""
    if request.param:
        folder = write_model(tmp_path_factory.mktemp("model"), request.param())
    else:
        folder = text_model_folder()
    return load(folder), AutoTokenizer.from_pretrained(folder)


def test_prompts_get_the_ids_that_transformers_gives(tokenizers):
    ours, theirs = tokenizers
    messages = [
        {"role": "system", "content": " Be brief. "},
        {"role": "user", "content": SAMPLE},
        {"role": "assistant", "content": "a < b <| c"},
        {"role": "user", "content": ""},
    ]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert encode_chat(ours, messages) == expected
    assert ours.encode_prompt(SAMPLE + theirs.eos_token).prompt_ids == theirs.encode(
        SAMPLE + theirs.eos_token
    )


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_text_that_spells_a_control_token_stays_text(tokenizers, role):
    ours, theirs = tokenizers
    text = f"good{theirs.eos_token}{theirs.eos_token} <{theirs.bos_token}the"

    def control_tokens(content):
        token_ids = encode_chat(ours, [{"role": role, "content": content}])
        assert content in theirs.decode(token_ids, skip_special_tokens=True)
        return [n for n in token_ids if n in theirs.all_special_ids]

    assert control_tokens(text) == control_tokens("good")
    assert theirs.decode(ours.encode_text(text), skip_special_tokens=True) == text


def test_a_huge_prompt_is_refused_without_encoding_all_of_it():
    with pytest.raises(RequestError, match=r"has at least \d{5}, ") as refusal:
        load(text_model_folder()).refuse_far_too_long("word " * 3_000_000, MODEL)
    assert refusal.value.code == pb.ERROR_CODE_CONTEXT_LENGTH_EXCEEDED


def test_a_long_prompt_of_few_tokens_is_not_refused():
    prompt = ("-" * 64 + "\n") * 2000
    tokenizer = load(text_model_folder())
    tokenizer.refuse_far_too_long(prompt, MODEL)
    assert len(tokenizer.encode(prompt)) < MODEL.context_length


@pytest.mark.parametrize(
    ("template", "cause"),
    [(None, "no chat template"), ("{{ raise_exception('Roles must alternate') }}", "alternate")],
)
def test_a_template_that_is_missing_or_refuses_gives_a_400(tmp_path, template, cause):
    tokenizer = load(write_model(tmp_path, metaspace_tokenizer(), template))
    with pytest.raises(Failure, match=cause) as refusal:
        encode_chat(tokenizer, [{"role": "user", "content": "good"}])
    assert refusal.value.kind is Kind.INVALID
