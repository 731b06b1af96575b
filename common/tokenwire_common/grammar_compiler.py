"""The child process in which `grammars.py` test-compiles grammars.

It reads one grammar on each line, as a JSON string, and writes its error or an empty string. Its
argument is the CPU time that a grammar may take, in seconds. Beyond that, SIGPROF ends it.
"""

import json
import resource
import signal
import sys
import threading

from llguidance import LLMatcher

# Less than a worker's threads have, so that a grammar which passes here cannot overflow theirs.
_STACK_BYTES = 2 << 20


def _serve(limit_s: float) -> None:
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, limit_s)
        try:
            error = LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(json.loads(line)))
        except BaseException:  # a panic in Rust is no Exception
            error = "the compiler fails on it"
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(error.partition("\n")[0][:300]), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_serve, args=[float(sys.argv[1])]).start()
