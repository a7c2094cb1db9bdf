package generation

import (
	"strings"
	"sync"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

// Language is how a model's answers are written: its tokens, and its markers for reasoning and tool calls. It is safe
// for concurrent use, and the stages of a process should share one.
type Language struct {
	chat.Dialect
	vocabulary *tokenizer.Vocabulary
	trie       func() *constrain.Vocabulary // made for the first job that needs it
	grammars   Shared[constrain.Grammar]
	scratch    sync.Mutex // for constrain.ScratchBytes
}

// NewLanguage returns the language of the model that both arguments come from.
func NewLanguage(vocabulary *tokenizer.Vocabulary, metadata gguf.Metadata) *Language {
	l := &Language{Dialect: chat.ReadDialect(metadata), vocabulary: vocabulary}
	l.trie = sync.OnceValue(func() *constrain.Vocabulary {
		texts := make([]string, vocabulary.Size())
		var ends []int32
		for token := range int32(len(texts)) {
			texts[token] = string(l.AppendText(nil, token))
			if vocabulary.IsEnd(token) {
				ends = append(ends, token)
			}
		}
		return constrain.NewVocabulary(texts, ends)
	})
	return l
}

// AppendText is the vocabulary's AppendText, except that a marker is text even if it is a special token.
func (l *Language) AppendText(text []byte, token int32) []byte {
	longer := l.vocabulary.AppendText(text, token)
	if len(longer) == len(text) && 0 <= token && int(token) < l.vocabulary.Size() && l.IsMarker(l.vocabulary.Spelling(token)) {
		return append(text, l.vocabulary.Spelling(token)...)
	}
	return longer
}

// Thinking says whether an answer starts with reasoning.
type Thinking int

// The kinds of Thinking.
const (
	ThinkingOff      Thinking = iota
	ThinkingPossible          // if the model opens it
	ThinkingOpen              // the prompt has opened it
	ThinkingClosed            // the prompt has opened and closed it
	// The prompt ends inside the last message, which the answer continues: in its reasoning, or in its text.
	ContinuesReasoning
	ContinuesText
)

// Thinking tells from the end of a job's prompt how its answer starts.
func (l *Language) Thinking(job *client.Job, prompt []int32) Thinking {
	switch begun := Begun(&l.Dialect, job); {
	case job.Raw || len(job.Prompt.Tokens) > 0 || job.Lease != nil:
		return ThinkingOff
	case begun != nil && begun.InReasoning:
		return ContinuesReasoning
	case begun != nil && begun.Text == "":
		return ThinkingClosed
	case begun != nil:
		return ContinuesText
	case l.HasHeaders():
		return ThinkingPossible
	case l.ThinkOpen == "":
		return ThinkingOff
	}
	var text []byte
	for _, token := range prompt[max(0, len(prompt)-len(l.ThinkClose)-8):] {
		before := len(text)
		if text = l.AppendText(text, token); len(text) == before {
			text = text[:0] // a turn has begun, and what came before it may be a user's
		}
	}
	switch end := strings.TrimSpace(string(text)); {
	case strings.HasSuffix(end, l.ThinkOpen):
		return ThinkingOpen
	case strings.HasSuffix(end, l.ThinkClose):
		return ThinkingClosed
	}
	return ThinkingPossible
}

// Constrain makes the rest of the answer follow its job's response_format and tool_choice, if it has any.
func (l *Language) Constrain(answer *Answer, tenant string) error {
	grammar, err := l.grammar(answer.Job, answer.Thinking, tenant)
	if grammar != nil {
		answer.matcher = constrain.NewMatcher(grammar, l.trie())
		err = l.skipGiven(answer)
	}
	for i := 0; answer.matcher != nil && err == nil && i < len(answer.Tokens); i++ {
		err = answer.matcher.Accept(answer.Tokens[i])
	}
	if err != nil {
		return client.ErrInvalidJob.Withf("%v", err)
	}
	return nil
}
