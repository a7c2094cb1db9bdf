package postprocess

import (
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/answer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// writer holds the state of one answer.
type writer struct {
	answer        generation.Answer
	appendText    func(text []byte, token int32) []byte
	detokenizer   *detokenizer
	splitter      *answer.Splitter
	chunker       chunker
	tokenStarts   []int  // of each token's text, in all that the splitter gets
	piece, text   []byte // reused
	finishReason  string
	stopped       bool // by a stop string, or by the chunker's refusal
	isCutByCaller bool
	isHarmony     bool
}

// resumeLease continues a stop string or a character that an earlier job on the same lease began.
func (w *writer) resumeLease() {
	if job := w.answer.Job; job.Lease.Is(wire.PassDecode) {
		for _, token := range job.Prompt.Tokens {
			w.piece = w.answer.Vocabulary.AppendText(w.piece[:0], token)
			w.detokenizer.resume(w.piece)
		}
		var end []byte
		for _, token := range job.Prompt.Tokens[max(0, len(job.Prompt.Tokens)-utf8.UTFMax):] {
			end = w.answer.Vocabulary.AppendText(end, token)
		}
		_, w.detokenizer.partial = appendWhole(nil, end)
	}
}

// begin runs once prefill's plan has come, which says whether the answer starts in reasoning.
func (w *writer) begin(language *generation.Language, request string) {
	job, thinking := w.answer.Job, w.answer.Thinking
	w.splitter = answer.NewSplitter(splitterConfig(language.Dialect, job, thinking))
	w.chunker = chunker{parts: &w.splitter.Parts, job: job, request: request}
	w.isHarmony = language.Harmony
	w.appendText = w.answer.Vocabulary.AppendText
	if thinking != generation.ThinkingOff || job.ToolMode() != client.ToolsNone || job.HasFormat() {
		w.appendText = language.AppendText
	}
}

// write takes tokens out of in, up to the one that ends the answer, and returns them with their text. For a job that
// streams it takes one, so that each token has a delta of its own even if several arrived together.
// A call is looked at after every token, so that a refusal ends the answer at the same token however the tokens arrive.
func (w *writer) write(in *stages.Chunk) []stages.Chunk {
	taken, reason := 0, ""
	for taken < len(in.Tokens) && reason == "" && !w.stopped && (taken == 0 || !w.answer.Job.Stream && len(w.splitter.Calls) == 0) {
		token := in.Tokens[taken]
		w.answer.Tokens, taken = append(w.answer.Tokens, token), taken+1
		reason = w.answer.FinishReason()
		if reason != client.FinishStop { // an end token is never text, even if it is not marked special
			w.tokenStarts = append(w.tokenStarts, w.splitter.Len()+len(w.detokenizer.held))
			w.piece = w.appendText(w.piece[:0], token)
			w.text, w.stopped = w.detokenizer.add(w.text[:0], w.piece)
			w.splitter.Add(w.text)
		}
	}
	var chunks []stages.Chunk
	if reason != "" || w.stopped {
		chunks = w.finish(reason)
	} else {
		chunks = w.chunker.take(false)
	}
	if w.chunker.refusal != "" && w.finishReason == "" {
		w.stopped = true
		w.settle(client.FinishStop)
	}
	out := &chunks[len(chunks)-1]
	// Log-probabilities belong to the last tokens: those from before a failover have none.
	scored := max(0, len(in.Logprobs)-(len(in.Tokens)-taken))
	out.Tokens, out.Logprobs = in.Tokens[:taken], w.withText(in.Logprobs[:scored])
	in.Tokens, in.Logprobs = in.Tokens[taken:], in.Logprobs[scored:]
	if len(in.Hidden) > 0 {
		out.Hidden, in.Hidden = in.Hidden[:taken], in.Hidden[taken:]
	}
	return chunks
}

// withText returns logprobs with the text of each token.
func (w *writer) withText(logprobs []stages.Logprob) []stages.Logprob {
	logprobs = slices.Clone(logprobs)
	for i, logprob := range logprobs {
		logprobs[i].Bytes, logprobs[i].Top = w.appendText(nil, logprob.Token), w.withText(logprob.Top)
	}
	return logprobs
}

// finish returns all that is left, with what was held back.
func (w *writer) finish(reason string) []stages.Chunk {
	if w.answer.Job.Lease != nil && reason == client.FinishLength {
		w.detokenizer.partial = nil // the lease's next job completes the character
	}
	if !w.stopped {
		w.text, w.stopped = w.detokenizer.end(w.text[:0])
		w.splitter.Add(w.text)
	}
	if w.stopped {
		reason = client.FinishStop
	}
	w.isCutByCaller = reason == client.FinishStop && w.callersStop()
	if reason == client.FinishStop && !w.isCutByCaller {
		w.splitter.End(answer.Finished)
	} else {
		w.splitter.End(answer.CutOff)
	}
	chunks := w.chunker.take(true)
	w.settle(reason)
	return chunks
}

// callersStop reports whether it was the job's stop or stop_token_ids that ended the answer, and not the model's own end.
func (w *writer) callersStop() bool {
	if w.stopped {
		return w.stopString() != ""
	}
	return !w.answer.Vocabulary.IsEnd(w.answer.Tokens[len(w.answer.Tokens)-1])
}

// stopString returns the job's stop string that ended the answer, or "". A model without an end token has stop strings of its own.
func (w *writer) stopString() string {
	if !w.stopped || !slices.Contains(w.answer.Job.Stop, w.detokenizer.found) {
		return ""
	}
	return w.detokenizer.found
}

// settle sets the finish reason. Only length tells every client that a call is incomplete, so it stands for any cause of that.
func (w *writer) settle(reason string) {
	switch {
	case w.chunker.hasPartialCall():
		w.finishReason = client.FinishLength
	case w.chunker.calls > 0 && (reason == client.FinishStop || w.chunker.refusal != ""):
		w.finishReason = client.FinishToolCalls
	default:
		w.finishReason = reason
	}
}

// report returns what the result says of the answer. passesPartialCall says that the later stages take fragments of calls.
func (w *writer) report(passesPartialCall bool) stages.Report {
	n := len(w.answer.Tokens)
	report := stages.Report{TokensIn: n, Usage: w.answer.Usage(n), FinishReason: w.finishReason, StopString: w.stopString()}
	if w.splitter == nil {
		return report
	}
	if report.Usage != nil {
		report.Usage.ReasoningTokens = w.reasoningTokens()
	}
	report.Warnings = slices.Clip(w.splitter.Warnings)
	warn := func(applies bool, warning string) {
		if applies {
			report.Warnings = append(report.Warnings, warning)
		}
	}
	// Prefill has said so of Harmony. No other template shows whether its model always reasons.
	warn(w.answer.Job.ReasoningEffort == "none" && len(w.splitter.Reasoning) > 0 && !w.isHarmony,
		"reasoning_effort: reasoning is off, but the model reasoned, as some always do")
	warn(w.chunker.refusal != "", w.chunker.refusal)
	warn(w.isCutByCaller && w.chunker.hasPartialCall(), "stop or stop_token_ids ended the answer in the middle of a call")
	warn(w.splitter.HasUnnamedCall, "the answer was cut off in a call that had no name yet, which is left out")
	warn(w.chunker.open != nil && !passesPartialCall,
		"the incomplete call is left out, because a stage of the pipeline does not take tool_call_deltas")
	return report
}

// reasoningTokens counts the tokens that begin between the markers of reasoning.
func (w *writer) reasoningTokens() (count int) {
	for _, span := range w.splitter.ReasoningSpans {
		from, _ := slices.BinarySearch(w.tokenStarts, span.From)
		to, _ := slices.BinarySearch(w.tokenStarts, span.To)
		count += to - from
	}
	return count
}

func (w *writer) close() {
	if w.splitter != nil {
		w.splitter.Close()
	}
}
