package orchestrator

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
)

func TestTwoWorkersWithOneNameAreToldFromARestart(t *testing.T) {
	var log bytes.Buffer
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	o, err := Start(conn, Config{Stages: []Stage{{Name: "a"}}, Log: slog.New(slog.NewTextHandler(&log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	o.Close() // so that only the test drives it
	for _, step := range []struct {
		inbox    string
		warnings int
	}{{"old", 0}, {"new", 0}, {"new", 0}, {"old", 1}, {"old", 1}} {
		o.handleWorker(fmt.Appendf(nil, `{"v": 1, "inbox": %q, "replica": "same", "stages": [{"stage": "a"}]}`, step.inbox))
		if got := strings.Count(log.String(), "--replica"); got != step.warnings {
			t.Fatalf("after %s spoke, the log has %d warnings, want %d", step.inbox, got, step.warnings)
		}
	}
}
