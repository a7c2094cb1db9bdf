package tracing

import (
	"slices"

	"go.opentelemetry.io/otel/attribute"

	"github.com/sluice/sluice/metrics"
)

// replicaKey names the worker whose work a span shows.
const replicaKey attribute.Key = "sluice.replica"

// jobAttributes have the names of the semantic conventions for generative AI, version 1.41, where there is one.
// The SDK's package of conventions has since dropped those.
func jobAttributes(r *metrics.Request) []attribute.KeyValue {
	s := &r.Stats
	attributes := []attribute.KeyValue{
		attribute.String("gen_ai.provider.name", "sluice"),
		attribute.String("gen_ai.operation.name", operation(r.Source.Route)),
		attribute.String("gen_ai.request.model", r.Model),
		attribute.String("gen_ai.response.model", r.Model),
		attribute.String("gen_ai.response.id", r.ID),
		attribute.String("sluice.route", r.Source.Route),
		attribute.String("sluice.request_id", r.Source.RequestID),
		attribute.String("sluice.batch", r.Batch),
		attribute.String("sluice.given_id", r.GivenID),
		attribute.String("sluice.bottleneck", s.Bottleneck),
		attribute.Int("sluice.retries", s.E2E.Retries),
	}
	if r.ErrorCode == "" || r.PromptTokens+r.CompletionTokens > 0 {
		attributes = append(attributes,
			attribute.Int("gen_ai.usage.input_tokens", r.PromptTokens),
			attribute.Int("gen_ai.usage.output_tokens", r.CompletionTokens),
			attribute.Int("gen_ai.usage.cache_read.input_tokens", s.E2E.CachedTokens))
	}
	if r.FinishReason != "" {
		attributes = append(attributes, attribute.StringSlice("gen_ai.response.finish_reasons", []string{r.FinishReason}))
	}
	if s.E2E.TTFTMS > 0 {
		attributes = append(attributes, attribute.Float64("gen_ai.response.time_to_first_chunk", s.E2E.TTFTMS/1000))
	}
	if s.E2E.BacklogMS > 0 {
		attributes = append(attributes, attribute.Float64("sluice.backlog_ms", s.E2E.BacklogMS))
	}
	if e := s.Experts; e != nil {
		attributes = append(attributes, attribute.Int64("sluice.experts.hits", e.Hits), attribute.Int64("sluice.experts.misses", e.Misses),
			attribute.Int64("sluice.experts.bytes_read", e.BytesRead))
	}
	for entry, ms := range s.Ledger {
		attributes = append(attributes, attribute.Float64("sluice.ledger_ms."+entry, ms))
	}
	return withoutEmpty(attributes)
}

// intervalAttributes have the names of the record's fields.
func intervalAttributes(interval metrics.Interval) []attribute.KeyValue {
	attributes := []attribute.KeyValue{attribute.String("sluice.kind", interval.Kind), attribute.Int("sluice.attempt", interval.Attempt)}
	if s := interval.Stage; s != nil {
		attributes = append(attributes,
			replicaKey.String(s.Replica),
			attribute.Int("sluice.num_tokens_in", s.TokensIn),
			attribute.Int("sluice.num_tokens_out", s.TokensOut),
			attribute.Float64("sluice.input_wait_ms", s.InputWaitMS))
		if s.Unfinished {
			attributes = append(attributes, attribute.Bool("sluice.unfinished", true))
		}
		if s.BatchSize > 0 {
			attributes = append(attributes, attribute.Int("sluice.batch_size", s.BatchSize))
		}
		if s.DraftedTokens > 0 {
			attributes = append(attributes,
				attribute.Int("sluice.drafted_tokens", s.DraftedTokens), attribute.Int("sluice.accepted_tokens", s.AcceptedTokens))
		}
	}
	if e := interval.Edge; e != nil {
		attributes = append(attributes,
			replicaKey.String(e.FromReplica),
			attribute.String("sluice.to_replica", e.ToReplica),
			attribute.String("sluice.transport", e.Transport),
			attribute.Int("sluice.transfers", e.Transfers),
			attribute.Int64("sluice.size_bytes", e.SizeBytes),
			attribute.Float64("sluice.tx_time_ms", e.TxMS),
			attribute.Float64("sluice.in_flight_time_ms", e.InFlightMS),
			attribute.Float64("sluice.rx_decode_time_ms", e.RxMS))
	}
	return withoutEmpty(attributes)
}

func withoutEmpty(attributes []attribute.KeyValue) []attribute.KeyValue {
	return slices.DeleteFunc(attributes, func(a attribute.KeyValue) bool {
		return a.Value.Type() == attribute.STRING && a.Value.AsString() == ""
	})
}
