package generation

import (
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/chat"
)

// Stops returns the strings that end a job's answer. A model that chats in ChatML without tokens for its markers spells
// them out, so for a chat they join the job's own.
func (l *Language) Stops(job *client.Job) []string {
	isChat := !job.Raw && len(job.Prompt.Tokens) == 0
	if !isChat || job.IgnoreEOS || !l.ChatML || l.vocabulary.HasEnd(chat.ChatMLEnd) {
		return job.Stop
	}
	return slices.Concat(job.Stop, []string{chat.ChatMLEnd, chat.ChatMLStart})
}
