package tokenizer

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// endSpellings end an answer: llama.cpp's, and Inkling's. Files name at most one end token, though a model may use several.
var endSpellings = strings.Fields(`</s> <eos> <|endoftext|> <|end_of_text|> <|im_end|> <|ifm|im_end|> <|eot_id|> <|eom_id|>
	<|eot|> <|end|> <|return|> <|call|> <|calls|> <|flush|> <end_of_turn> <turn|> <|tool_response> <end_of_utterance>
	<｜end▁of▁sentence｜> <EOT> _<EOT> [EOT] [EOS] [e~[ <|content_model_end_sampling|>`)

// fillMarkers are those of filling in the middle of code. One that the file does not name is known by its spelling.
var fillMarkers = []struct {
	role, spellings string
	ends            bool
}{
	{"fim_pre", "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> <|code_prefix|> <|prefix|>", false},
	{"fim_suf", "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> <|code_suffix|> <|suffix|>", false},
	{"fim_mid", "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> <|code_middle|> <|middle|>", false},
	{"fim_pad", "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]", true},
	{"fim_rep", "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>", true},
	{"fim_sep", "<|file_sep|>", true},
}

// readKinds reads the tokens' types, and corrects those that published files are known to get wrong.
func (v *Vocabulary) readKinds(metadata gguf.Metadata) {
	kinds, areTyped := metadata.Ints("tokenizer.ggml.token_type")
	v.kinds = kinds
	if !areTyped {
		v.kinds = slices.Repeat([]int{kindNormal}, v.Size())
		for _, role := range []string{"bos", "eos", "unknown"} {
			if token, ok := v.Named(metadata, role); ok {
				v.kinds[token] = kindControl
			}
		}
	}
	for token, spelling := range v.spellings {
		// Gemma's markers are special in its checkpoint. Published files make them text, which a message could forge.
		isMarker := v.model == gemmaModel && (strings.HasPrefix(spelling, "<|") || strings.HasSuffix(spelling, "|>"))
		// DeepSeek's checkpoints make even <｜User｜> text, and only newer converters correct that.
		isMarker = isMarker || strings.HasPrefix(spelling, "<｜") || spelling == "｜DSML｜"
		switch kind := v.kinds[token]; {
		case kind == kindUnknown, kind == kindUserDefined && isMarker:
			v.kinds[token] = kindControl
		case v.isPieces() && len(spelling) == len("<0x00>") && strings.HasPrefix(spelling, "<0x"):
			if _, ok := pieceByte(spelling); ok {
				v.kinds[token] = kindByte
			}
		}
	}
}

// readEnds finds the tokens that end an answer, and makes special those that it knows by their spelling.
func (v *Vocabulary) readEnds(metadata gguf.Metadata) {
	for _, role := range []string{"eos", "eot", "eom"} {
		if token, ok := v.Named(metadata, role); ok {
			v.ends = append(v.ends, token)
		}
	}
	v.ends = append(v.ends, v.listed(metadata, "eos_token_ids")...)

	bracketed := map[string]int32{}
	for token, spelling := range v.spellings {
		if strings.HasSuffix(spelling, ">") || strings.HasPrefix(spelling, "[") {
			bracketed[spelling] = int32(token)
		}
	}
	has := func(spelling string) bool {
		_, ok := bracketed[spelling]
		return ok
	}
	template, _ := metadata.Text("tokenizer.chat_template")
	isHarmony := (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>")) ||
		strings.Contains(template, "<|channel|>")
	for _, spelling := range endSpellings {
		token, ok := bracketed[spelling]
		switch {
		case !ok:
		case spelling == "<|end|>" && isHarmony:
			v.kinds[token] = kindControl // it ends one message of an answer in Harmony
		case spelling == "</s>" && has("<|tool_response>"): // an HTML tag to Gemma 4
		case spelling == "</s>" && v.kinds[token] == kindNormal:
			v.ends = append(v.ends, token) // Qwen's checkpoint reads it in a prompt as text
		default:
			v.ends, v.kinds[token] = append(v.ends, token), kindControl
		}
	}
	if has("<|user|>") && has("<|observation|>") { // GLM ends its turn by opening the next, and not all files name both
		for _, token := range []int32{bracketed["<|user|>"], bracketed["<|observation|>"]} {
			v.ends, v.kinds[token] = append(v.ends, token), kindControl
		}
	}
	for _, marker := range fillMarkers {
		token, ok := v.Named(metadata, marker.role)
		spellings := strings.Fields(marker.spellings)
		if i := slices.IndexFunc(spellings, has); !ok && i >= 0 {
			token, ok = bracketed[spellings[i]], true
			v.kinds[token] = kindControl
		}
		if ok && marker.ends {
			v.ends = append(v.ends, token)
		}
	}
	slices.Sort(v.ends)
	v.ends = slices.Compact(v.ends)
}

// listed returns the tokens under a key, less any that the vocabulary lacks.
func (v *Vocabulary) listed(metadata gguf.Metadata, key string) (tokens []int32) {
	ids, _ := metadata.Ints("tokenizer.ggml." + key)
	for _, id := range ids {
		if 0 <= id && id < v.Size() {
			tokens = append(tokens, int32(id))
		}
	}
	return tokens
}

// Named returns the token that has a role such as "bos" or "eos". Where the file names none, it is llama.cpp's default.
func (v *Vocabulary) Named(metadata gguf.Metadata, role string) (token int32, ok bool) {
	id, ok := metadata.Int("tokenizer.ggml." + role + "_token_id")
	if ok && 0 <= id && id < v.Size() {
		return int32(id), true
	}
	switch v.model {
	case piecesModel:
		token, ok = map[string]int32{"unknown": 0, "bos": 1, "eos": 2}[role]
		return token, ok && int(token) < v.Size()
	case byteLevelModel:
		const falconEnd = 11 // Falcon's end token; in most other vocabularies a comma, which must end no answer
		return falconEnd, (role == "bos" || role == "eos") && falconEnd < v.Size() && v.kinds[falconEnd] == kindControl
	}
	return noToken, false
}

// IsEnd reports whether the model ends its answer with token.
func (v *Vocabulary) IsEnd(token int32) bool { return slices.Contains(v.ends, token) }

// Ends returns the tokens for which IsEnd is true. The caller must not change them.
func (v *Vocabulary) Ends() []int32 { return v.ends }

// IsSpecial reports whether a token is one that only a template or a raw prompt can write.
func (v *Vocabulary) IsSpecial(token int32) bool {
	return int(token) < len(v.kinds) && v.kinds[token] == kindControl
}

// HasEnd reports whether a token with this spelling ends an answer.
func (v *Vocabulary) HasEnd(spelling string) bool {
	return slices.ContainsFunc(v.ends, func(token int32) bool { return v.spellings[token] == spelling })
}

// Suppressed returns the tokens that must never be sampled. The caller must not change them.
func (v *Vocabulary) Suppressed() []int32 { return v.suppressed }
