//go:build integration && linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

const gatePipeline = "stages: [prefill, decode, postprocess, gate]"

// gate is a last stage that keeps jobs in flight while it is closed, by holding back their last frames. It is written to the last release's
// docs/stages.md, and so serves the orchestrators of both.
type gate struct {
	conn *nats.Conn

	mu       sync.Mutex
	isClosed bool
	attempts map[string]*gated
}

type gated struct {
	previous, orchestrator string
	end                    gateFrame
}

type gateFrame = map[string]any

func startGate(t *testing.T, url string) *gate {
	g := &gate{conn: connect(t, url, nats.NoReconnect()), attempts: map[string]*gated{}}
	_, err := g.conn.Subscribe("sluice.internal.inbox.gate", func(message *nats.Msg) { g.receive(t, message.Data) })
	check(t, err)
	var announcing sync.WaitGroup
	t.Cleanup(announcing.Wait)
	announcing.Go(func() {
		for progress := 0; t.Context().Err() == nil; progress++ {
			g.announce(progress)
			time.Sleep(100 * time.Millisecond)
		}
	})
	return g
}

func (g *gate) announce(progress int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	working := map[string]int{}
	for attempt := range g.attempts {
		working[attempt] = progress
	}
	stage := gateFrame{"stage": "gate", "capacity": 4, "working": working}
	g.publish("workers", gateFrame{"inbox": "gate", "replica": "gate", "stages": []any{stage}})
}

func (g *gate) publish(subject string, fields gateFrame) {
	fields["v"], fields["sent_ns"] = 1, time.Now().UnixNano()
	line, _ := json.Marshal(fields)                                    // they came from JSON
	_ = g.conn.Publish("sluice.internal."+subject, append(line, '\n')) // the tests stop NATS
}

func (g *gate) receive(t *testing.T, message []byte) {
	var head struct {
		Kind, Job, Attempt, From string
		To, Seq                  int
		Ack, End                 bool
		Task                     struct{ Route []struct{ Inbox string } }
	}
	var frame gateFrame
	fields := json.NewDecoder(bytes.NewReader(message))
	fields.UseNumber()
	if json.Unmarshal(message, &head) != nil || fields.Decode(&frame) != nil || frame["v"] != json.Number("1") {
		t.Errorf("the gate cannot read %.200q", message)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if route := head.Task.Route; route != nil {
		g.attempts[head.Attempt] = &gated{previous: route[head.To-1].Inbox, orchestrator: route[head.To+1].Inbox}
	}
	switch a := g.attempts[head.Attempt]; {
	case head.Kind == "clock":
		g.publish("inbox."+head.From, gateFrame{"kind": "clock", "from": "gate", "echo_ns": frame["sent_ns"]})
	case head.Kind == "cancel":
		delete(g.attempts, head.Attempt)
	case head.Kind == "data" && a != nil:
		if head.Ack {
			g.publish("inbox."+a.previous, gateFrame{"kind": "ack", "job": head.Job, "attempt": head.Attempt, "to": head.To - 1, "seq": head.Seq})
		}
		frame["to"], frame["ack"] = head.To+1, false
		if !head.End {
			g.publish("inbox."+a.orchestrator, frame)
			return
		}
		now := time.Now().UnixNano()
		frame["reports"] = append(frame["reports"].([]any), gateFrame{"stage_id": head.To, "started_ns": now, "ended_ns": now})
		a.end = frame
		g.release()
	}
}

func (g *gate) release() {
	maps.DeleteFunc(g.attempts, func(_ string, a *gated) bool {
		passes := a.end != nil && !g.isClosed
		if passes {
			g.publish("inbox."+a.orchestrator, a.end)
		}
		return passes
	})
}

func (g *gate) setClosed(isClosed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isClosed = isClosed
	g.release()
}

// awaitHolding returns once the gate holds back jobs of so many orchestrators.
func (g *gate) awaitHolding(t *testing.T, orchestrators int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d orchestrators have jobs in flight", orchestrators), func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		var seen []string
		for _, a := range g.attempts {
			if a.end != nil && !slices.Contains(seen, a.orchestrator) {
				seen = append(seen, a.orchestrator)
			}
		}
		return len(seen) == orchestrators
	})
}
