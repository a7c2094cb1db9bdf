package node

import (
	"slices"

	"github.com/sluice/sluice/internal/generation"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/stages/prefill"
)

// logAssumptions warns of what the model's file leaves to a guess, or asks for in vain. Of a model's stages, prefill does so.
func (m *Model) logAssumptions(tok *tokenizer.Tokenizer, stages []string) {
	if m.log == nil || !slices.Contains(stages, prefill.Name) {
		return
	}
	if chat.FallsBack(m.file.Metadata) {
		m.log.Warn("the model has no chat template, so chats use ChatML; give its own with --chat-template, or send raw prompts")
	}
	if _, isGuess := tok.PreTokenizer(m.file.Metadata); isGuess {
		m.log.Warn("the model names no pre-tokenizer, so text is split in llama.cpp's default way, which may make answers worse; convert it again")
	}
	if keys := generation.IgnoredDefaults(m.file.Metadata); len(keys) > 0 {
		m.log.Warn("the model suggests samplers that Sluice does not have", "ignored", keys)
	}
}
