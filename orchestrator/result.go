package orchestrator

import (
	"encoding/json"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// assemble completes the result of an attempt whose last frame has arrived. Its log-probabilities stay in the output.
func (o *Orchestrator) assemble(result client.Result, a *attempt, encoded []json.RawMessage, arrivedNS int64) client.Result {
	j := a.job
	result.Type, result.ID, result.Model = wire.TypeResult, j.ID, j.model
	if j.needs.inputs == 0 {
		result.Seed, result.Date = new(j.seed), j.date
	}
	if outputType := a.outputType(len(a.route) - 1); outputType != defaultOutputType {
		result.OutputType = outputType
	}
	result.Fingerprint, result.LeaseWorker = fullestFingerprint(a.route, j.needs.choice.Ability).String(), a.leaseWorker()
	path := o.readReports(a, encoded)
	outcome := protocol.Outcome{FinishReason: client.FinishStop, Lossy: j.lossy}
	for _, stage := range path {
		outcome.Add(stage.Outcome)
	}
	result.Usage, result.FinishReason, result.Lossy = outcome.Usage, outcome.FinishReason, outcome.Lossy
	result.StopString, result.Warnings = outcome.StopString, outcome.Warnings
	reconcileCalls(&result)
	j.warnOfMissingPrompt(&result)

	o.settle(j)
	a.endNS, a.useful = arrivedNS, j.timeline.end(true, arrivedNS)
	record := j.newRecord()
	o.addLastAttempt(&record, a, path)
	record.FinishReason = result.FinishReason
	if usage := result.Usage; usage != nil && !j.needs.onlyTokenizes {
		record.PromptTokens, record.CompletionTokens = usage.PromptTokens, usage.CompletionTokens
		record.Stats.E2E.CachedTokens = usage.CachedTokens
	}
	result.Stats = o.finishRecord(j, &record, o.clock.Now())
	return result
}

// reconcileCalls makes the finish reason agree with the calls that came out of the last stage. An earlier one may have given it.
func reconcileCalls(result *client.Result) {
	switch {
	case result.PartialToolCall != nil:
		result.FinishReason = client.FinishLength
	case result.FinishReason == client.FinishToolCalls && len(result.ToolCalls) == 0:
		result.FinishReason = client.FinishStop
		result.Warnings = append(result.Warnings, "the model called a tool, and a stage of the pipeline did not pass the call on")
	}
}

// warnOfMissingPrompt says so if the job asked for its prompt's tokens, and they did not all come out of the last stage.
func (j *job) warnOfMissingPrompt(result *client.Result) {
	lacks := func(count int) bool { return result.Usage == nil || count != result.Usage.PromptTokens }
	if j.needs.onlyTokenizes && lacks(len(result.Tokens)) {
		result.Warnings = append(result.Warnings, "tokenize: no stage of the pipeline gave the prompt's tokens")
	}
	if j.listsPrompt && lacks(len(result.PromptLogprobs)) {
		result.Warnings = append(result.Warnings, "prompt_logprobs: no stage gave them, or a later one did not pass them on")
	}
}
