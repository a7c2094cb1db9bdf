package orchestrator

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/metrics"
)

func TestHistoryAnswerFitsInAMessage(t *testing.T) {
	t.Parallel()
	row := metrics.HistoryRow{ErrorMessage: strings.Repeat("\x01", 1000)} // six times as long in JSON
	list := metrics.History{Requests: slices.Repeat([]metrics.HistoryRow{row}, 500), Warnings: []string{"earlier"}}
	data, err := encodeFitting(&list, &list.Requests, &list.Warnings)
	var sent metrics.History
	if err != nil || json.Unmarshal(data, &sent) != nil || len(data) > 1<<20 || len(sent.Requests) < 100 || len(sent.Warnings) != 2 {
		t.Errorf("%d bytes have %d rows and the warnings %q: %v", len(data), len(sent.Requests), sent.Warnings, err)
	}
}
