"""The memory of a router and its codec while one request speaks 100,000 characters.

Runs on the replay engine and the small codec. Fails if the memory is not flat.
"""

import argparse

import psutil

from tests.support.clients import open_request
from tests.support.processes import Cluster
from tests.support.speech import (
    SPEECH,
    add_reference_voice,
    codec_process,
    replay_speech_worker,
    speech_body,
    utterance,
)

SENTENCE = "On March 5, the **committee** spent $12 on tea and cake and nobody knows quite why. "
TOKENS_PER_SENTENCE = 100
BYTES_PER_SENTENCE = TOKENS_PER_SENTENCE * 960 * 2  # at 48 kHz
ALLOWED_GROWTH = 1.1


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="speak only 5,000 characters")
    num_sentences = (5_000 if flags.parse_args().quick else 100_000) // len(SENTENCE)
    total_bytes = num_sentences * BYTES_PER_SENTENCE

    with Cluster() as cluster:
        sequences = [utterance(TOKENS_PER_SENTENCE)]
        worker = replay_speech_worker(cluster, sequences, step_s=0, tokens_per_step=10)
        router = add_reference_voice(cluster.router([worker]))
        processes = psutil.Process(router.process.pid), codec_process(router)
        body = speech_body(input=SENTENCE * num_sentences, sample_rate=48_000)
        print("audio received    router     codec")
        sizes = []
        with open_request(router, SPEECH, body) as connection:
            response = connection.getresponse()
            for tenth in range(1, 11):
                assert len(response.read(total_bytes // 10)) == total_bytes // 10
                sizes.append([process.memory_info().rss / 2**20 for process in processes])
                received = total_bytes * tenth / 10 / 2**20
                print(
                    "{:10.0f} MiB {:5.0f} MiB {:5.0f} MiB".format(received, *sizes[-1]), flush=True
                )
            assert not response.read()

    growth = max(map(sum, sizes)) / sum(sizes[0])
    print(f"The peak is {growth:.3f} times the memory after the first tenth.")
    assert growth < ALLOWED_GROWTH


if __name__ == "__main__":
    main()
