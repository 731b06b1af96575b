"""Decodes with the router's own batches and chunk sizes, but in this process."""

import numpy as np

from tokenwire_router.speech.codec_server import batch_codes
from tokenwire_router.speech.codec_stream import CodecStream, Playback
from tokenwire_router.speech.scheduling import Scheduler


class Server:
    """Like a router's, its scheduler remembers the codec's speed from one request to the next."""

    def __init__(self, decoder, spec, clock):
        self.decoder, self.spec, self._clock = decoder, spec, clock
        num_codes = batch_codes(spec, decoder.device)
        self._scheduler = Scheduler(spec, num_codes, num_codes / spec.codes_per_second)

    def decode(self, utterances):
        """Each is its codes, all written already, and its conditioning. Each is heard live."""
        states = {}
        for codes, conditioning in utterances:
            stream = CodecStream([], Playback(), lambda: None)
            stream.feed(codes)
            stream.finish()
            stream.waiting_since = self._clock()
            states[stream] = self.decoder.stream(conditioning)
        heard = {stream: [] for stream in states}
        while unfinished := [stream for stream in states if stream.codes]:
            started_at = self._clock()
            batch = self._scheduler.plan(unfinished, started_at)
            audio = self.decoder.step([(states[s], s.take(n).codes, not s.codes) for s, n in batch])
            now = self._clock()
            self._scheduler.record_step(sum(n for _, n in batch), now - started_at)
            for (stream, _), samples in zip(batch, audio, strict=True):
                stream.playback.receive(len(samples) / self.spec.sample_rate, now)
                stream.waiting_since = now
                heard[stream].append(samples)
        return [np.concatenate(pieces) for pieces in heard.values()]
