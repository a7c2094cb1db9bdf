//go:build integration

package httpapi

// These tests show the page figures that are known exactly, of hardware that no test machine has.
// Those in cmd/sluice/page_test.go use it on a whole server.

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/browser"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
)

const markup = `<img src=x onerror="window.forged=1"><script>window.forged=1</script>`

// staged is a pipeline with the models and the history that a test gives it.
type staged struct {
	pipeline
	models []client.Model
	jobs   []metrics.Explanation
}

func (s staged) Models() []client.Model { return s.models }

func (s staged) History(context.Context, metrics.HistoryQuery) (history metrics.History, _ error) {
	for _, job := range s.jobs {
		history.Requests = append(history.Requests, job.Row())
	}
	history.Refused = []metrics.Refusal{{Code: "overloaded", Count: 3}}
	return history, nil
}

func (s staged) Explain(context.Context, string, string) (metrics.Explanations, error) {
	return metrics.Explanations{Jobs: s.jobs}, nil
}

// failedOver is a job of one second, whose first worker was lost and whose second failed.
func failedOver() metrics.Explanation {
	job := metrics.Request{
		ID: markup, Model: markup, Admitted: time.Date(2020, 3, 4, 12, 0, 0, 0, time.UTC), ErrorCode: "stage_failed",
		Advice: []string{"Use `--memory 2GiB --expert-cache 918MiB`. " + markup},
	}
	job.Batch, job.Source.RequestID, job.Stats.E2E.BacklogMS = markup, "ticket-7", 8000
	job.AddStage(metrics.Stage{ID: 0, Name: "prefill", Replica: "b", StartMS: 400, GenMS: 100, TokensIn: 9, TokensOut: 1}, nil, nil)
	job.AddStage(metrics.Stage{ID: 2, Name: markup, Replica: markup, StartMS: 600, GenMS: 400, InputWaitMS: 300}, nil, nil)
	job.AddEdge(metrics.Edge{ToStage: 2, Transport: "nats", SizeBytes: 3 << 20, StartMS: 500, EndMS: 600})
	job.Stats.Attempts = []metrics.Attempt{{StartMS: 100, EndMS: 300, RetryReason: "worker_lost"}, {StartMS: 400, EndMS: 1000}}
	job.Finish(time.Second, metrics.Ledger{markup: 750, "queue": 250})
	return metrics.Explanation{Request: job, Ended: job.Admitted.Add(time.Second), ErrorMessage: markup, Timeline: job.Stats.Timeline()}
}

func TestPageShowsEveryFigureAndNoMarkup(t *testing.T) {
	stages := []string{"prefill", "decode", markup}
	a := aggregate.New(aggregate.Config{Stages: stages})
	record, hop := metrics.Request{ID: markup}, &metrics.Edge{Transport: "shm", Transfers: 4, SizeBytes: 2048, InFlightMS: 8}
	record.AddStage(metrics.Stage{ID: 1, Name: stages[1]},
		&metrics.Experts{Hits: 10, GPU: &metrics.GPUExperts{VRAMHits: 6, VRAMMisses: 4, MissesCopied: 3, MissesOnCPU: 1}},
		[]metrics.Part{
			{Layers: "0-11", ComputeMS: 60, TableWaitMS: new(40.0), Hop: hop}, {Layers: "12-23", ComputeMS: 200, ExpertWaitMS: 100, Hop: hop},
		})
	record.Finish(time.Second, metrics.Ledger{markup: 750, "queue": 250})
	a.Observe(record)
	a.CountRefusal(markup, "invalid_job", 400)

	config, counter := testConfig(), new(atomic.Int64)
	config.pipeline = staged{
		models: []client.Model{{Name: markup, Abilities: []client.Ability{client.Generate}}}, jobs: []metrics.Explanation{failedOver()},
	}
	config.Health = func() Health { return Health{Status: "loading", Message: markup} }
	config.summary = func() metrics.Summary {
		polls := counter.Add(1)
		for _, stage := range stages {
			a.SetWorker(metrics.Worker{
				Stage: stage, Replica: markup, Model: markup, Flow: metrics.Flow{TokensOut: 40 * polls, SentBytes: polls << 22},
				Engine: &metrics.Engine{ExpertCache: &metrics.ExpertCache{Heat: [][]uint32{{0, 1, 3}, {1, 1, 2}},
					VRAM: &metrics.VRAMCache{Backend: markup}}},
			})
		}
		for _, layers := range []string{"0-11", "12-23"} {
			a.SetWorker(metrics.Worker{Stage: metrics.FollowerStage, Replica: layers + markup, Layers: layers})
		}
		summary := a.Summary()
		summary.Advice = []string{markup}
		return summary
	}

	b := browser.New(t)
	b.Call("Emulation.setTimezoneOverride", browser.Object{"timezoneId": "Asia/Kolkata"})
	b.Resize(1280, 900, "dark")
	b.Open("http://" + serve(t, config))
	b.AwaitPart("#parts", "layers 12-2375% of the work", "100 ms waiting for experts", "40 ms waiting for the n-gram table",
		"2 KiB to 0-11", "shm · 2 ms each")
	b.AwaitPart("#figures", "Expert hits in decode100%", "Hits in VRAM60%", "Misses on the CPU25%", "First token, median–")
	b.Await(`parseFloat(one(".stage .value").textContent) > 0 && all(".flowing").length === 2`)

	b.AwaitTexts("#layer-axis span, #expert-axis span", "0", "1", "0", "1", "2")
	b.AwaitTexts("#scale", "0%75% of its layer's uses")
	b.Await(`one("#heat").getContext("2d").getImageData(0, 0, 3, 2).data.filter((_, i) => i % 4 === 3).join() === "0,85,255,85,85,170"`)

	b.AwaitTexts(".request :is(.ended, .in, .ttft, .total)", "Mar 4 17:30:01", "–", "–", "1 s")
	b.Await(`all(".bar div").map((part) => part.style.width).join() === "25%,75%"`)
	b.AwaitPart(".request .id", "in batch "+markup, "X-Request-Id ticket-7")
	b.Click(".opener")
	b.AwaitPart(".facts", "QueuedMar 4 17:29:52", "Wait in the durable queue8 s", "Batch"+markup)
	b.AwaitTexts(".interval:not(.axis) .name", "queue ", "attempt 1 given up: worker_lost", "queue ", "attempt 2 ",
		"prefill b · 9 in, 1 out", "prefill → "+markup+" nats · 3 MiB", markup+" "+markup+" 300 ms waiting for input")
	b.Await(`Math.round(100 * box(".track .idle").width / box(".track div:has(.idle)").width) === 75`)
	const barsInTenths = `all(".track").map((track) => {
		const whole = track.getBoundingClientRect(), bar = track.firstChild.getBoundingClientRect();
		return [bar.left, bar.right].map((x) => Math.round(10 * (x - whole.left) / whole.width)).join("-");
	}).join() === "0-1,1-3,3-4,4-10,4-5,5-6,6-10"`
	b.Await(barsInTenths)
	b.AwaitTexts(".entry", markup+"750 ms75%", "queue250 ms25%")

	b.Click(".explanation .advice .copy")
	b.AwaitTexts("#toast", "Copied")
	b.Click("#prompt")
	b.Paste()
	b.Await(`one("#prompt").value === "--memory 2GiB --expert-cache 918MiB"`)

	for _, selector := range []string{
		".opener", ".request .bad", ".facts", ".explanation .advice", "#legend", "#advice", "#pipeline", "#parts", "#cache", "#model",
		"#status", "#refusals", "#chosen",
	} {
		b.AwaitPart(selector, markup)
	}
	b.Await(`!window.forged && !one("body img, body script")`)
	b.Await(`getComputedStyle(document.body).backgroundColor === "rgb(14, 19, 26)"`)
	b.Screenshot("wide")

	for _, width := range []int{768, 320} {
		b.Resize(width, 640, "light")
		b.AwaitFit()
		b.Await(barsInTenths + ` && all(".bar, .track, #heat").every((bar) => bar.clientWidth >= 160)`)
	}
	b.Await(`getComputedStyle(document.body).backgroundColor === "rgb(243, 245, 248)"`)
	b.Screenshot("narrow")
	b.Await(`(one("[name=view][value=failed]").click(), true)`)
	b.AwaitPart("#history-refused", "3 overloaded")
}

func TestPageOfAColdStartWithLongNames(t *testing.T) {
	a, pipeline := aggregate.New(aggregate.Config{Stages: []string{"prefill"}}), staged{}
	for _, model := range []string{"HuggingFaceTB/SmolLM2-135M-Instruct", "MaziyarPanahi/Mixtral_Instruct_Abliterated_Quantized"} {
		job := metrics.Request{ID: "chatcmpl-" + model[:13], Model: model, Admitted: time.Now(), ErrorCode: "context_exceeded"}
		job.AddStage(metrics.Stage{Name: "prefill", GenMS: 1000}, &metrics.Experts{Hits: 10, BytesRead: 1 << 30}, nil)
		job.Finish(time.Second, metrics.Ledger{"prefill": 100, "expert_wait": 600, "model_wait": 300})
		pipeline.jobs = append(pipeline.jobs, metrics.Explanation{
			Request: job, ErrorMessage: "prefill: prompt is too long: more than 8192 tokens > 4095 maximum", Timeline: job.Stats.Timeline(),
		})
		a.SetWorker(metrics.Worker{Stage: "prefill", Replica: "host/" + model, Model: model})
	}
	a.CountRefusal("POST /v1/messages/count_tokens", "origin_not_allowed", 403)
	a.CountRefusal("POST /v1/chat/completions", "invalid_job", 400)
	config := testConfig()
	config.pipeline, config.summary = pipeline, func() metrics.Summary { return a.Summary() }

	b := browser.New(t)
	b.Open("http://" + serve(t, config))
	b.Click(".opener")
	b.AwaitPart(".explanation", "100% hits in decode", "Stages overlap", "600 ms of expert_wait and 300 ms of model_wait")
	for _, width := range []int{1280, 901, 320} {
		b.Resize(width, 640, "light")
		b.AwaitFit()
		b.AwaitWholeWords()
	}
}

func TestPageWithAnEncoder(t *testing.T) {
	a := aggregate.New(aggregate.Config{Stages: []string{"prefill", "decode"}, Encoder: "encode"})
	config := testConfig()
	config.pipeline = staged{models: []client.Model{{Name: "it's", Abilities: []client.Ability{client.Embed}}}}
	config.summary = func() metrics.Summary { return a.Summary() }
	a.SetWorker(metrics.Worker{Stage: "encode", Replica: "vectors", Model: "it's"})

	b := browser.New(t)
	b.Open("http://" + serve(t, config))
	const drawn = "#pipeline h3, #pipeline .edge .quiet"
	b.AwaitTexts(drawn, "encode")
	b.AwaitPart("#first pre", "/v1/embeddings", `"model":"it'\''s"`)
	b.AwaitTexts("#chat")

	a.SetWorker(metrics.Worker{Stage: "prefill", Replica: "a", Model: "a"})
	var record metrics.Request
	record.AddStage(metrics.Stage{ID: 2, Name: "encode"}, nil, nil)
	record.AddEdge(metrics.Edge{FromStage: 2, ToStage: 0, Transport: "shm", SizeBytes: 2048, InFlightMS: 8})
	record.Finish(time.Second, metrics.Ledger{"encode": 1000})
	a.Observe(record)
	b.AwaitTexts(drawn, "encode", "shm · 8 ms each", "prefill", "messages", "decode")
}
