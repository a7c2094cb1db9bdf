package orchestrator

import (
	"encoding/json"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/footprint"
)

func TestJobsWhoseSchemasDifferOnlyInSpacesGiveBackAllTheirMemory(t *testing.T) {
	var held heldMemory
	var all []demand
	for _, schema := range []string{`{"type":"object"}`, `{ "type" :    "object" }`} {
		job := &client.Job{ResponseFormat: &client.ResponseFormat{
			Type: client.FormatJSONSchema, JSONSchema: &client.JSONSchema{Schema: json.RawMessage(schema)},
		}}
		r := &request{grammarBytes: footprint.GrammarBytes(job)}
		r.grammar = grammarKeyOf(job, r)
		all = append(all, demand{request: r})
		held.count(demand{request: r}, +1)
	}
	for _, n := range all {
		held.count(n, -1)
	}
	if all[0].request.grammarBytes == 0 || held.bytes != 0 || held.largeBytes != 0 {
		t.Errorf("of grammars of %d bytes, %d stay counted", all[0].request.grammarBytes, held.bytes)
	}
}
