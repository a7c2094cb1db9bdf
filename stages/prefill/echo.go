package prefill

import (
	"context"
	"encoding/json"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/sampling"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/stages"
)

// echoTokens is how many of the prompt's tokens are spelled out at once.
const echoTokens = 16

// echo lists a prompt's tokens for a job that asks for them, with echo or with prompt_logprobs. It keeps the scores in the
// few bytes that footprint.ScoreBytes allows for, because the engine's loop cannot wait for a slow reader.
type echo struct {
	job        *client.Job
	vocabulary *tokenizer.Vocabulary
	prompt     []int32 // empty for any other job

	scorer       sampling.Scorer
	scores       []score           // for each token but the first
	alternatives []sampling.Scored // job.PromptLogprobs for each score, of which it may use fewer
}

type score struct {
	logprob            float32
	rank, alternatives int32
}

func newEcho(job *client.Job, vocabulary *tokenizer.Vocabulary, prompt []int32) *echo {
	e := &echo{job: job, vocabulary: vocabulary}
	if job.Echo || job.PromptLogprobs != nil {
		e.prompt = prompt
	}
	if job.PromptLogprobs != nil {
		e.scores = make([]score, len(prompt)-1)
		e.alternatives = make([]sampling.Scored, len(e.scores)**job.PromptLogprobs)
	}
	return e
}

// needsLogits reports whether the prompt must be computed, with the logits of every position.
func (e *echo) needsLogits() bool { return len(e.scores) > 0 }

// score takes the logits after any position of the prompt but the last. It runs on the engine's loop.
func (e *echo) score(position int, logits []float32) error {
	token, wanted := e.prompt[position+1], *e.job.PromptLogprobs
	choice, err := e.scorer.Score(logits, token, wanted)
	if err != nil {
		return err
	}
	found := copy(e.alternatives[position*wanted:], choice.Top)
	e.scores[position] = score{choice.Logprob, int32(sampling.Rank(logits, token)), int32(found)}
	return nil
}

// send sends the list. meta goes with its first chunk.
func (e *echo) send(ctx context.Context, task *stages.Task, meta json.RawMessage) error {
	for from := 0; from < len(e.prompt); from += echoTokens {
		chunk := stages.Chunk{Meta: meta}
		for i := from; i < min(from+echoTokens, len(e.prompt)); i++ {
			chunk.PromptLogprobs = append(chunk.PromptLogprobs, e.entry(i))
		}
		if err := task.Send(ctx, chunk); err != nil {
			return err
		}
		meta = nil
	}
	return nil
}

func (e *echo) entry(index int) client.PromptLogprob {
	token := e.prompt[index]
	entry := client.PromptLogprob{Token: token, Bytes: e.text(token)}
	if e.job.Tokenize && int(token) < e.vocabulary.Size() {
		entry.Spelling = e.vocabulary.Spelling(token)
	}
	if index == 0 || !e.needsLogits() {
		return entry
	}
	s := e.scores[index-1]
	entry.Logprob, entry.Rank = &s.logprob, int(s.rank)
	for _, other := range e.alternatives[(index-1)**e.job.PromptLogprobs:][:s.alternatives] {
		entry.Top = append(entry.Top, client.Logprob{Token: other.Token, Logprob: other.Score, Bytes: e.text(other.Token)})
	}
	return entry
}

// text spells out a special token, as a raw prompt does.
func (e *echo) text(token int32) []byte {
	if e.vocabulary.IsSpecial(token) {
		return []byte(e.vocabulary.Spelling(token))
	}
	return e.vocabulary.AppendText(nil, token)
}
