"""`tokenwire-worker` as it was before `prompt_logprobs`: protobuf skips a field that it lacks."""

import runpy

from tokenwire_worker import dispatcher

check_request = dispatcher.check_request


def skip_and_check(request, model):
    request.ClearField("prompt_logprobs")
    check_request(request, model)


dispatcher.check_request = skip_and_check
runpy.run_module("tokenwire_worker", run_name="__main__")
