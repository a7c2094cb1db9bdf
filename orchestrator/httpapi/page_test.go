//go:build integration

package httpapi

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

const markup = `<img src=x onerror="window.forged=1"><script>window.forged=1</script>`

// TestPage uses the page as a person would, with markup in every text that a job or a
// stage can choose. Add -artifacts to keep its screenshots.
func TestPage(t *testing.T) {
	stages := []string{"prefill", "decode", markup}
	a := aggregate.New(aggregate.Config{Stages: stages})
	config, counter, hungUp := testConfig(), new(atomic.Int64), make(chan struct{})
	config.Token = "s3cret"
	config.Health = func() Health { return Health{Status: "loading", Message: markup} }
	config.summary = func() metrics.Summary {
		polls := counter.Add(1)
		for _, stage := range stages {
			a.SetWorker(metrics.Worker{
				Stage: stage, Replica: markup, Model: markup, Flow: metrics.Flow{TokensOut: 40 * polls, SentBytes: polls << 22},
				Engine: &metrics.Engine{ExpertCache: &metrics.ExpertCache{Heat: [][]uint32{{0, 9}, {3, 1}},
					VRAM: &metrics.VRAMCache{Backend: markup}}},
			})
		}
		for _, layers := range []string{"0-11", "12-23"} {
			a.SetWorker(metrics.Worker{Stage: metrics.FollowerStage, Replica: layers + markup, Layers: layers})
		}
		return a.Summary()
	}
	config.run = func(ctx context.Context, job client.Job, emit emitter) client.Result {
		if job.Prompt.Text == "fail" {
			return protocol.Failure("a", client.ErrStageFailed.Withf("%s", markup))
		}
		_ = emit(client.Delta{Type: wire.TypeDelta, Text: job.Prompt.Text})
		if job.Prompt.Text == "go on for ever" {
			<-ctx.Done()
			close(hungUp)
			return protocol.Failure("a", ctx.Err())
		}
		record, hop := metrics.Request{ID: markup}, &metrics.Edge{Transport: "shm", Transfers: 4, SizeBytes: 2048, InFlightMS: 8}
		record.AddStage(metrics.Stage{ID: 1, Name: stages[1]},
			&metrics.Experts{Hits: 10, GPU: &metrics.GPUExperts{VRAMHits: 6, VRAMMisses: 4, MissesCopied: 3, MissesOnCPU: 1}},
			[]metrics.Part{
				{Layers: "0-11", ComputeMS: 60, TableWaitMS: new(40.0), Hop: hop}, {Layers: "12-23", ComputeMS: 200, ExpertWaitMS: 100, Hop: hop},
			})
		record.Finish(time.Second, metrics.Ledger{markup: 750, "queue": 250})
		a.Observe(record)
		return client.Result{Type: wire.TypeResult, Text: job.Prompt.Text, Usage: &client.Usage{CompletionTokens: 7},
			Stats: &record.Stats}
	}

	b := newBrowser(t)
	b.resize(1200, 800, "dark")
	b.call("Page.navigate", object{"url": "http://" + serve(t, config)})
	b.await(`document.getElementById("login")?.hidden === false`)
	b.enter("token", "s3cret")
	b.awaitText("requests", "No request has ended yet")

	b.enter("prompt", "go on for ever")
	b.awaitText("answer", "go on for ever") // before any result
	b.eval(`document.getElementById("run").click()`)
	b.awaitText("outcome", "Stopped")
	<-hungUp
	b.enter("prompt", "fail")
	b.awaitText("outcome", "stage_failed: "+markup)
	b.enter("prompt", markup)
	b.awaitText("outcome", "7 tokens in 1 s")

	for _, id := range []string{"answer", "outcome", "requests", "legend", "advice", "pipeline", "parts", "cache", "model",
		"status"} {
		b.awaitText(id, markup)
	}
	for _, text := range []string{
		"layers 12-2375% of the work", "100 ms waiting for experts", "40 ms waiting for the n-gram table", "2 KiB to 0-11", "shm · 2 ms each",
	} {
		b.awaitText("parts", text)
	}
	b.awaitText("figures", "Hits in VRAM60%")
	b.awaitText("figures", "Misses on the CPU25%")
	b.await(`!window.forged && !document.querySelector("body img, body script")`)
	b.await(`[...document.querySelectorAll(".bar div")].map((part) => part.style.width).join() === "25%,75%"`)
	b.await(`parseFloat(document.querySelector(".stage .value").textContent) > 0 && document.querySelectorAll(".flowing").length === 2`)
	b.await(`{ const c = document.getElementById("heat"), alpha = (x) => c.getContext("2d").getImageData(x, 1, 1, 1).data[3];
		alpha(1) < 50 && alpha(c.width - 5) === 255 }`)
	b.screenshot(filepath.Join(t.ArtifactDir(), "wide.png"))

	b.resize(390, 1400, "light")
	b.await(`innerWidth === 390 && document.documentElement.scrollWidth <= 390`)
	b.screenshot(filepath.Join(t.ArtifactDir(), "narrow.png"))
	if len(b.faults) > 0 {
		t.Error(b.faults)
	}
}

// listed is a catalog that only lists its models.
type listed struct {
	dialect.Catalog
	models []client.Model
}

func (l listed) Models() []client.Model { return l.models }

func TestPageWithAnEncoder(t *testing.T) {
	a := aggregate.New(aggregate.Config{Stages: []string{"prefill", "decode"}, Encoder: "encode"})
	config := testConfig()
	config.Catalog = listed{models: []client.Model{{Name: "vectors"}, {Name: "zebra"}, {Name: "ant"}}}
	config.summary = func() metrics.Summary { return a.Summary() }
	a.SetWorker(metrics.Worker{Stage: "encode", Replica: "vectors", Model: "vectors"})

	b := newBrowser(t)
	b.call("Page.navigate", object{"url": "http://" + serve(t, config)})
	const drawn = `[...document.querySelectorAll("#pipeline h3, #pipeline .edge .quiet")].map((node) => node.textContent).join()`
	b.await(drawn + ` === "encode"`)

	for _, model := range []string{"ant", "zebra"} {
		a.SetWorker(metrics.Worker{Stage: "prefill", Replica: model, Model: model})
	}
	b.await(drawn + ` === "encode,only for images,prefill,messages,decode"`)
	b.await(`document.getElementById("chosen").value === "zebra"`)

	var record metrics.Request
	record.AddEdge(metrics.Edge{FromStage: 2, ToStage: 0, Transport: "shm", SizeBytes: 2048, InFlightMS: 8})
	record.Finish(time.Second, metrics.Ledger{"encode": 1000})
	a.Observe(record)
	b.await(drawn + ` === "encode,shm · 8 ms each,prefill,messages,decode"`)
	if len(b.faults) > 0 {
		t.Error(b.faults)
	}
}
