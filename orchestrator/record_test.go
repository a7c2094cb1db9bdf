package orchestrator

import (
	"testing"

	"github.com/sluice/sluice/client"
)

func TestARecordHasNoIDThatIsFreeText(t *testing.T) {
	for id, want := range map[string]string{"row 3": "row 3", "ticket-7": "ticket-7", "ann@example.com": "", "row 3 is late": ""} {
		j := &job{ID: "hash", request: &request{id: id, batch: "night", origin: client.Origin{Queued: true}}}
		if label := j.label(); label.GivenID != want || label.Batch != "night" {
			t.Errorf("%q has the label %+v", id, label)
		}
	}
}
