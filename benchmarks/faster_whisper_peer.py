"""faster-whisper, in an environment of its own. It answers each line of JSON with a transcript."""

import json
import sys

from faster_whisper import WhisperModel

folder, compute_type = sys.argv[1:]
model = WhisperModel(folder, "cpu", compute_type=compute_type, cpu_threads=1)
for line in sys.stdin:
    path, language = json.loads(line)
    segments, _ = model.transcribe(path, language, beam_size=1)
    print(json.dumps("".join(segment.text for segment in segments)), flush=True)
