package orchestrator

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestEachChangeOfMembershipIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	o := must(Start(conn, Config{Stages: []Stage{{Name: "a"}}, Log: slog.New(slog.NewTextHandler(&log, nil))}))
	o.Close() // so that only the test drives it
	worker := func(fields string) func() {
		const form = `{"v": %d, "inbox": "i", "replica": "w", "host": "h", "stages": [{"stage": "a"}] %s}`
		return func() { o.handleWorker(fmt.Appendf(nil, form, protocol.Version, fields)) }
	}
	part := func(fields string) func() {
		const form = `{"v": %d, "id": "p", "replica": "p", "host": "h", "model": "m", "first": 2, "end": 4, "layers": 4 %s}`
		return func() { o.handlePart(fmt.Appendf(nil, form, protocol.Version, fields)) }
	}
	silence := func() {
		o.beats += 1000
		o.checkTimeouts()
	}
	const joined, left = `INFO msg="a worker joined" replica=w host=h stages=a`, ` msg="a worker left" replica=w host=h stages=a reason=`
	const ofPart, partLeft = `" replica=p host=h layers=2-3 model=m`, ` msg="a part of a split model left`
	const partJoined = `INFO msg="a part of a split model joined` + ofPart
	for i, step := range []struct {
		do   func()
		want string
	}{
		{worker(""), joined},
		{worker(`, "draining": true, "gone": true`), "INFO" + left + "drained"},
		{worker(""), joined},
		{worker(`, "gone": true`), "INFO" + left + "stopped"},
		{worker(""), joined},
		{silence, "WARN" + left + "silent"},
		{worker(""), joined},
		{worker(`, "fault": "disk"`), `WARN msg="a worker gets no jobs: it has a fault" replica=w fault=disk`},
		{worker(""), `INFO msg="a worker has recovered" replica=w`},
		{worker(`, "fault": "disk", "gone": true`), "WARN" + left + "fault"},
		{part(""), partJoined},
		{part(`, "draining": true, "gone": true`), "INFO" + partLeft + ofPart + " reason=drained"},
		{part(""), partJoined},
		{silence, "WARN" + partLeft + ofPart + " reason=silent"},
	} {
		log.Reset()
		step.do()
		step.do()
		if _, got, _ := strings.Cut(log.String(), "level="); got != step.want+"\n" {
			t.Errorf("step %d logs %q, want %q", i, got, step.want)
		}
	}
}
