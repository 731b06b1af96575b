import numpy as np

from tokenwire_router.bicodec import SpeakerEncoder
from tokenwire_router.bicodec.speaker import mel_spectrogram, normalize_volume


def recording(vectors):
    return (vectors["ref_pcm16"] / 32768).astype(np.float32)


def test_levelling_matches_the_reference(reference):
    vectors = reference.vectors
    for before, after in zip(vectors["volume_in"], vectors["volume_out"], strict=True):
        np.testing.assert_allclose(normalize_volume(before), after, rtol=0, atol=2e-4)


def test_the_mel_spectrogram_matches_the_reference(reference):
    mel = mel_spectrogram(normalize_volume(recording(reference.vectors)))
    np.testing.assert_allclose(mel, reference.vectors["mel"], rtol=0, atol=2e-4)


def test_the_codes_equal_the_references(reference):
    codes = SpeakerEncoder(reference.folder).encode(recording(reference.vectors))
    assert codes == reference.vectors["ref_global_ids"].tolist()
