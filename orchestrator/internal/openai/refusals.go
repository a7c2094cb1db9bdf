package openai

import "github.com/sluice/sluice/orchestrator/internal/dialect"

func refusals() []dialect.Refusal {
	return []dialect.Refusal{
		{Field: "audio", Harmless: "", Advice: "answers are text"},
		{Field: "modalities", Harmless: "[text]", Advice: "answers are text"},
		{Field: "web_search_options", Harmless: "", Advice: "give the model a tool that searches"},
		{Field: "functions", Harmless: "", Advice: "use tools"},
		{Field: "function_call", Harmless: "none", Advice: "use tool_choice"},
		{Field: "suffix", Harmless: "", Advice: "put the model's own fill-in-the-middle tokens in the prompt"},
		{Field: "best_of", Harmless: "1", Advice: "use n, and choose by logprobs"},
		{Field: "use_beam_search", Harmless: "false", Advice: "use n"},
		{Field: "prompt_logprobs", Harmless: "", Advice: "only an answer's tokens have log-probabilities"},
		{Field: "min_tokens", Harmless: "0", Advice: "use ignore_eos"},
		{Field: "stop_token_ids", Harmless: "", Advice: "use stop"},
		{Field: "continue_final_message", Harmless: "false", Advice: "use /v1/completions"},
		{Field: "add_generation_prompt", Harmless: "true", Advice: "use /v1/completions"},
		{Field: "structured_outputs", Harmless: "", Advice: "use response_format"},
		{Field: "guided_json", Harmless: "", Advice: "use response_format"},
		{Field: "guided_regex", Harmless: "", Advice: "use response_format"},
		{Field: "guided_choice", Harmless: "", Advice: "use response_format"},
		{Field: "guided_grammar", Harmless: "", Advice: "use response_format"},
	}
}
