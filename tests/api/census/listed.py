"""Every place in the SDKs' requests that the router does not read, by edge.

Each word is the end of a path, as `walk.py` names them, and `*` stands for anything. To add to
`HARMLESS` is to say that a client gets what it asked for although the place is ignored.
"""

REFUSED = {
    "chat": """
        functions function_call moderation web_search_options* messages[function]
        tool_calls[custom] tools[custom] tool_choice[custom] tool_choice[allowed_tools]
    """,
    "completions": "best_of suffix",
    "responses": """
        context_management conversation moderation prompt top_logprobs
        truncation background prewarm experimental.persistent allowed_callers [input_image].file_id
        input[configuration_update].tools*

        input[apply_patch_call] input[apply_patch_call_output] input[clock_call]
        input[clock_call_output] input[code_interpreter_call] input[compaction]
        input[compaction_trigger] input[computer_call] input[computer_call_output]
        input[current_time_reminder] input[image_generation_call]
        input[local_shell_call] input[local_shell_call_output] input[mcp_approval_request]
        input[mcp_approval_response] input[mcp_call] input[mcp_list_tools] input[program]
        input[program_output] input[reasoning_deadline] input[shell_call] input[shell_call_output]
        input[video_metadata_call] input[video_metadata_call_output] input[video_read_call]
        input[video_read_call_output]

        tool*[apply_patch] tool*[clock] tool*[code_interpreter] tool*[computer] tool*[computer_use]
        tool*[computer_use_preview] tool*[file_search] tool*[image_generation] tool*[local_shell]
        tool*[mcp] tool*[programmatic_tool_calling] tool*[shell] tool*[video_read]
        tool_choice[allowed_tools] tool_choice[web_search*]
    """,
    "speech": "",
    "transcriptions": "known_speaker_names known_speaker_references",
    "realtime": """
        event[output_audio_buffer.clear] content_index prompt tools[mcp] tool_choice[mcp]
        [mcp_approval_request] [mcp_approval_response] [mcp_call] [mcp_list_tools]
    """,
    "messages": """
        compaction[summarize] container container.* edits[compact_20260112] mcp_servers[url]
        output_config.task_budget[tokens] resumption[enabled].token thread[create] thread[continue]
        allowed_callers tool[mcp_tool_reference] tool[mcp_toolset_reference]
        [image].source[url] [image].source[file] oversized_image

        messages[user].content[thinking] messages[user].content[redacted_thinking]
        messages[user].content[tool_use] messages[assistant].content[tool_result]

        [advisor_2*] [bash_2*] [browser_toolset_2*] [code_execution_2*] [computer_2*]
        [computer_toolset_2*] [mcp_toolset] [memory_2*] [text_editor_2*] [wait_2*] [web_fetch_2*]
    """,
}

# These are refused in a plain question, and elsewhere the model is told that they were left out.
NOTED = {
    "chat": "content[input_audio] content[file]",
    "responses": "[input_audio] [input_file] [input_video_reference]",
    "messages": """
        content[browser_state] content[container_upload]
        source[base64] source[url] source[file]
    """,
}

_CACHING = "Workers cache every prompt"
_ACCOUNTS = "It is for the provider's billing, capacity or records"
_DEFAULT = "It is the default"
_STREAM_PADDING = "It only pads events"
_LENGTH_HINT = "It is a hint that only OpenAI's own models know"
_RESOLUTION = "The model's own processor chooses an image's resolution"
_BOOKKEEPING = "It only identifies or describes an item, whose content is read"
_ALL_SHOWN = "Every tool is in the prompt, so none has to be searched for"
_UNASKED = "Agents offer a web search unasked. It is left out beside functions, and refused alone"
_CITED = "The text that is cited, or that cites, is read. A reply need not cite"
_OWN_REASONING = "Only the provider's own models can read it. Ours send their reasoning as text"
_WHOLE_REASONING = "Reasoning is sent whole, since that is how it returns to the model"

HARMLESS = {
    "chat": {
        _CACHING: """
            prompt_cache_breakpoint.* prompt_cache_options.mode prompt_cache_options.ttl
            prompt_cache_retention
        """,
        _ACCOUNTS: "metadata safety_identifier service_tier store user",
        _DEFAULT: "response_format[text]",
        _STREAM_PADDING: "include_obfuscation",
        _LENGTH_HINT: "verbosity",
        _RESOLUTION: "image_url.detail",
        "It only makes a reply faster": "prediction[content]*",
    },
    "completions": {_ACCOUNTS: "user", _STREAM_PADDING: "include_obfuscation"},
    "responses": {
        _CACHING: """
            prompt_cache_breakpoint.* prompt_cache_options.comparison_response_id
            prompt_cache_options.mode prompt_cache_options.ttl prompt_cache_retention
        """,
        _ACCOUNTS: """
            access_programs.cyber safety_identifier service_tier storage_routing.routing_key user
        """,
        _DEFAULT: "format[text]",
        _STREAM_PADDING: "include_obfuscation",
        _LENGTH_HINT: "text.verbosity",
        _RESOLUTION: "[input_image].detail",
        _BOOKKEEPING: """
            ].id ].status input[message].phase caller[direct] caller[program]*
            content[output_text].logprobs.* input[tool_search_output].call_id
            input[tool_search_output].execution
        """,
        _ALL_SHOWN: "defer_loading tools[tool_search]* input[tool_search_call]*",
        _UNASKED: "tools[web_search*",
        _CITED: "annotations[*",
        _OWN_REASONING: "input[reasoning].encrypted_content",
        _WHOLE_REASONING: "reasoning.generate_summary",
        "The model's template decides which earlier reasoning it sees": "reasoning.context",
        "What an earlier search found is kept, and so is the answer that followed it": """
            input[web_search_call].action[* input[file_search_call].queries
        """,
        "It only matters with a field that is refused": """
            background_options.completion_window background_options.continuation_id
            image.context_compression max_tool_calls
        """,
        "It lets the model go on without a result, and the model may as well wait": "async",
        "The grammar itself is shown to the model": "format[grammar].syntax",
    },
    "transcriptions": {
        _DEFAULT: "chunking_strategy",
        "It only moves the cuts in a recording, all of whose speech is transcribed": """
            prefix_padding_ms silence_duration_ms
        """,
    },
    "realtime": {
        _ACCOUNTS: "tracing tracing.*",
        _BOOKKEEPING: "].object ].status",
        "It is repeated in an error, which needs no struct": "event_id",
        "Both models were trained on noisy audio, and take it as it comes": "noise_reduction[*",
        "A transcript is sent whole, as soon as there is one": "transcription.delay",
        _RESOLUTION: "].detail",
        "Items are deleted only when the context is full, and the client is told of each": """
            truncation[retention_ratio]*
        """,
    },
    "messages": {
        _CACHING: "cache_control[ephemeral]* diagnostics.previous_message_id",
        _ACCOUNTS: """
            billing_policy[billing_policy]* fallback_credit_token* inference_geo service_tier speed
            user_profile_id workspace_id
        """,
        _BOOKKEEPING: """
            caller[* toolset_name _tool_use].id _tool_use].server_name _tool_result].tool_use_id
        """,
        _ALL_SHOWN: "defer_loading [tool_search_tool_bm25* [tool_search_tool_regex*",
        _UNASKED: "[web_search_2*",
        _CITED: "citations[* citations.enabled",
        _OWN_REASONING: "signature content[redacted_thinking]* block_binding.*",
        _WHOLE_REASONING: "display",
        "An image's format is told from its data": "[image].source[base64].media_type",
        "Only Anthropic can read it, and what is plain beside it is kept": """
            encrypted_content encrypted_stdout
        """,
        "Of a PDF that a hosted tool fetched, the model sees the address and the media type": """
            content[web_fetch_result].content[document].source[base64].data
        """,
        "The model sees more of the history than it was to, and no edit is reported": """
            edits[clear_tool_uses_20250919].* edits[clear_thinking_20251015].*
        """,
        "It is for a model that declines a request, which none does here": """
            fallbacks fallbacks.* content[fallback]*
        """,
        "It lists the tools of an MCP server, which is refused": "content[mcp_tool_listing]*",
        "No request times out, and no reply offers a token to resume with": """
            server_timeout_minutes resumption[enabled] resumption[disabled]
        """,
        "The SDK sends it as a header. A beta's own fields are in this census": "betas",
    },
}

# The fields that the words above which end in `*` were written for. Any other in there is new.
HARMLESS_INSIDE = {
    "chat": "content prediction text ttl",
    "responses": """
        action allowed_domains annotations arguments bytes call_id caller caller_id caption city
        container_id country description end_index execution external_web_access file_id filename id
        index input logprob max_results parameters pattern queries query region search_content_types
        search_context_size sources start_index status timezone title token tools ttl url
        user_location
    """,
    "realtime": """
        group_id metadata noise_reduction post_instructions retention_ratio strength truncation
        workflow_name
    """,
    "messages": """
        allowed_callers allowed_domains bill_to billing_policy blocked_domains budget_tokens
        cache_control caller citations cited_text city clear_at_least clear_tool_inputs content
        country data defer_loading description display document_index document_title effort
        encrypted_index end_block_index end_char_index end_page_number exclude_tools
        fallback_credit_token format input_schema keep max_tokens max_uses mcp_server_name mode
        model name prefix_mismatch_behavior region remaining response_inclusion schema
        search_result_index source speed start_block_index start_char_index start_page_number strict
        task_budget thinking timezone title token tool_id tools total trigger ttl url user_location
        value
    """,
}
