package openai

import "github.com/sluice/sluice/orchestrator/internal/dialect"

// otherFields are the fields of OpenAI, vLLM and llama-server that neither route reads, and the route's own refusals.
func otherFields(ofRoute ...dialect.Refusal) dialect.Others {
	const (
		samplers = "the samplers are temperature, top_k, top_p, min_p and the penalties"
		formats  = "use a JSON schema, a regex or a choice"
		effort   = "use reasoning_effort"
		tokenIDs = "send a job to /v1/jobs, whose result has its tokens"
	)
	return dialect.Others{
		Refused: append(ofRoute, []dialect.Refusal{
			// OpenAI
			{Field: "audio", Advice: "answers are text"},
			{Field: "modalities", Harmless: "[text]", Advice: "answers are text"},
			{Field: "web_search_options", Advice: "give the model a tool that searches"},
			{Field: "functions", Advice: "use tools"},
			{Field: "function_call", Harmless: "none", Advice: "use tool_choice"},
			{Field: "suffix", Advice: "put the model's own fill-in-the-middle tokens in the prompt"},
			{Field: "best_of", Harmless: "1", Advice: "use n, and choose by logprobs"},
			// vLLM
			{Field: "use_beam_search", Harmless: "false", Advice: "use n"},
			{Field: "bad_words", Advice: "use logit_bias"},
			{Field: "allowed_token_ids", Advice: "use a choice, or logit_bias"},
			{Field: "logprob_token_ids", Advice: "ask for the likeliest tokens"},
			{Field: "logits_processors", Advice: samplers},
			{Field: "vllm_xargs", Harmless: "{}", Advice: "Sluice has no extensions of vLLM"},
			{Field: "watermarking", Harmless: "false", Advice: samplers},
			{Field: "repetition_detection", Advice: "use max_tokens or the penalties"},
			{Field: "include_stop_str_in_output", Harmless: "false", Advice: "send a job to /v1/jobs, whose result has stop_string"},
			{Field: "skip_special_tokens", Harmless: "true", Advice: tokenIDs},
			{Field: "return_token_ids", Harmless: "false", Advice: tokenIDs},
			{Field: "return_tokens_as_token_ids", Harmless: "false", Advice: tokenIDs},
			{Field: "return_prompt_text", Harmless: "false", Advice: "use /tokenize"},
			{Field: "truncate_prompt_tokens", Advice: "shorten the prompt, which /tokenize can count"},
			{Field: "prompt_embeds", Advice: "send text or token ids"},
			{Field: "thinking_token_budget", Harmless: "-1", Advice: effort},
			{Field: "documents", Advice: "put them in a message, or in chat_template_kwargs if the template reads them"},
			{Field: "chat_template", Advice: "start the server with --chat-template"},
			{Field: "kv_transfer_params", Harmless: "{}", Advice: "Sluice moves KV between its workers itself"},
			{Field: "guided_grammar", Advice: formats},
			{Field: "structural_tag", Advice: formats},
			{Field: "guided_whitespace_pattern", Advice: "the model chooses its white space"},
			// llama-server
			{Field: "grammar", Advice: formats},
			{Field: "samplers", Advice: samplers + ", in a fixed order"},
			{Field: "typical_p", Harmless: "1", Advice: samplers},
			{Field: "tfs_z", Harmless: "1", Advice: samplers},
			{Field: "top_n_sigma", Harmless: "-1", Advice: samplers},
			{Field: "xtc_probability", Harmless: "0", Advice: samplers},
			{Field: "dynatemp_range", Harmless: "0", Advice: samplers},
			{Field: "dry_multiplier", Harmless: "0", Advice: samplers},
			{Field: "mirostat", Harmless: "0", Advice: samplers},
			{Field: "adaptive_target", Harmless: "-1", Advice: samplers},
			{Field: "min_keep", Harmless: "0", Advice: samplers},
			{Field: "n_probs", Harmless: "0", Advice: "use logprobs"},
			{Field: "post_sampling_probs", Harmless: "false", Advice: "logprobs are the model's own, from before sampling"},
			{Field: "return_tokens", Harmless: "false", Advice: tokenIDs},
			{Field: "n_indent", Harmless: "0", Advice: "use stop"},
			{Field: "t_max_predict_ms", Harmless: "0 -1", Advice: "use max_tokens"},
			{Field: "lora", Advice: "merge the adapter into the model"},
			{Field: "response_fields", Advice: "the answer always has all its fields"},
			{Field: "generation_prompt", Advice: "end the messages with the start of the assistant's"},
			{Field: "parse_tool_calls", Harmless: "true", Advice: "use /v1/completions for the model's raw text"},
			{Field: "reasoning_format", Harmless: "auto deepseek", Advice: "reasoning is always in reasoning_content"},
			{Field: "reasoning_budget_tokens", Harmless: "-1", Advice: effort},
			{Field: "thinking_budget_tokens", Harmless: "-1", Advice: effort},
		}...),
		// These only tune a feature that is refused above, or concern speed, billing or bookkeeping.
		Idle: `store metadata service_tier prediction prompt_cache_key prompt_cache_retention
			length_penalty spaces_between_special_tokens truncation_side guided_decoding_backend request_id session_id stream_interval
			media_io_kwargs mm_processor_kwargs
			cache_prompt id_slot n_keep n_discard n_cache_reuse timings_per_token return_progress sse_ping_interval backend_sampling
			xtc_threshold dynatemp_exponent dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers mirostat_tau
			mirostat_eta adaptive_decay grammar_lazy grammar_triggers preserved_tokens`,
		Within: dialect.Objects{
			"messages[]":           dialect.FieldsOf[message]("id type annotations parsed cache_control provider_specific_fields"),
			"messages[].content[]": dialect.FieldsOf[part]("id annotations logprobs signature cache_control"),
			"response_format":      dialect.FieldsOf[responseFormat]("name"),
			"structured_outputs":   dialect.FieldsOf[structuredOutputs]("disable_fallback"),
		},
	}
}
