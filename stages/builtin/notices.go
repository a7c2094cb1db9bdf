package builtin

import (
	"log/slog"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/stages/internal/generation"
)

// LogAssumptions warns of what a model's file leaves to a guess, and of its settings that prefill ignores.
func LogAssumptions(log *slog.Logger, tok *tokenizer.Tokenizer, metadata gguf.Metadata) {
	if chat.FallsBack(metadata) {
		log.Warn("the model has no chat template, so chats use ChatML; give its own with --chat-template, or send raw prompts")
	}
	if _, isGuess := tok.PreTokenizer(metadata); isGuess {
		log.Warn("the model names no pre-tokenizer, so text is split in llama.cpp's default way, " +
			"which may make answers worse; convert it again")
	}
	if keys := generation.IgnoredDefaults(metadata); len(keys) > 0 {
		log.Warn("the model suggests samplers that Sluice does not have", "ignored", keys)
	}
}
