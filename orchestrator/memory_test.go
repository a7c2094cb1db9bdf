package orchestrator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/internal/intake"
	"github.com/sluice/sluice/stages"
)

// leastBytes is what an orchestrator and a worker each have in the smallest process.
const leastBytes = memory.LeastAllowanceBytes / 2

func (r *rig) awaitNothingClaimed(o *orchestrator.Orchestrator) {
	r.t.Helper()
	r.eventually("all memory is back", func() bool {
		used, _ := o.Allowance().Bytes()
		return used == 0
	})
}

func sized(bytes int) client.Job { return prompt(strings.Repeat("x", bytes)) }

func TestChoicesHoldTheirPromptOnce(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	r.admitChoices(o, "many", sized(720_000), 128)
	if used, _ := o.Allowance().Bytes(); used < 720_000 || used > 2<<20 {
		t.Errorf("the request has claimed %d bytes", used)
	}
	_, _ = o.Cancel(r.ctx, "many")
	r.awaitNothingClaimed(o)
}

func TestWaitingJobsAreRefusedBeyondTheAllowanceAndAChatIsNot(t *testing.T) {
	r, g := newRig(t), newGate()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: g})
	results := make(chan client.Result, 300)
	for range cap(results) {
		go func() {
			result, _ := r.client.Submit(r.ctx, sized(58_000))
			results <- result
		}()
	}
	open := 0
	r.eventually("each job waits or is refused", func() bool {
		summary, _ := o.Summary(r.ctx)
		open = summary.Waiting + summary.Running
		return open+len(results) == cap(results)
	})
	if open == 0 || open*58_000 > leastBytes {
		t.Errorf("%d jobs were admitted", open)
	}
	for range cap(results) - open {
		result := receive(r, results)
		r.failed(result, client.ErrOverloaded, "no memory")
		if result.ID == "" {
			t.Fatal("a refusal does not name its job")
		}
	}
	chat := r.start(prompt("Hi"))
	g.open()
	r.succeeded(receive(r, chat))
	for range open {
		r.succeeded(receive(r, results))
	}
	r.awaitNothingClaimed(o)
}

func TestAChatMayWaitBehindJobsThatFillTheAllowance(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	large := o.Allowance().Claim()
	large.Adjust(leastBytes / 8 * 7)
	r.admitChoices(o, "chat", prompt("Hi"), 1)
	r.waitingAre(o, 1)
	r.failed(o.Run(r.ctx, sized(58_000), nil), client.ErrOverloaded, "no memory")
	large.Release()
	_, _ = o.Cancel(r.ctx, "chat")
	r.awaitNothingClaimed(o)
}

func TestAWorkerGetsOnlyTheJobsThatFitItsMemory(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{MemoryBytes: leastBytes}, stages.Spec{Name: "only", Stage: s, Concurrency: 32})
	r.admitChoices(o, "large", sized(760_000), 1)
	r.startedAre(s, "large")
	r.admitChoices(o, "second", sized(760_000), 1)
	r.admitChoices(o, "medium", sized(50_000), 1) // it would fit, and must not take the second one's turn
	r.admitChoices(o, "chat", prompt("Hi"), 1)
	r.startedAre(s, "chat")
	r.waitingAre(o, 2)
	_, _ = o.Cancel(r.ctx, "large")
	r.startedAre(s, "medium", "second")

	tooLarge := client.Job{Messages: make([]client.Message, 20_000)}
	for i := range tooLarge.Messages {
		tooLarge.Messages[i].Role = "user"
	}
	result := o.Run(r.ctx, tooLarge, nil)
	r.failed(result, client.ErrContextExceeded, "raise --memory")
	if result.Error.Retryable {
		t.Error("a job that can never fit is retryable")
	}
}

// writes is a stage that sends a job's max_tokens in KiB, and counts its calls. It ends only after the gate.
func writes(calls *atomic.Int64, g *gate) stages.Spec {
	return stage("only", func(ctx context.Context, task *stages.Task) error {
		calls.Add(1)
		for range *task.Job().MaxTokens / 64 {
			if err := task.Send(ctx, stages.Chunk{Data: make([]byte, 64<<10)}); err != nil {
				return err
			}
		}
		return g.pass(ctx)
	})
}

func TestAnAnswerThatFindsNoMemoryWaitsIfItCan(t *testing.T) {
	r, g := newRig(t), newGate()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	var calls atomic.Int64
	r.worker(stages.Config{}, writes(&calls, g))
	results := make(chan client.Result, 4)
	for range cap(results) {
		go func() { results <- o.RunQueued(r.ctx, toyJob("x", 1536)) }()
	}
	r.eventually("a job is put back", func() bool {
		summary, _ := o.Summary(r.ctx)
		return calls.Load() > 4 || calls.Load() == 4 && summary.Waiting > 0
	})
	g.open()
	for range cap(results) {
		if result := r.succeeded(receive(r, results)); len(result.Data) != 1536<<10 {
			t.Errorf("an answer has %d bytes", len(result.Data))
		}
	}
	result := o.Run(r.ctx, toyJob("x", 8192), nil)
	r.failed(result, client.ErrOverloaded, "the answer needs more")
	r.awaitNothingClaimed(o)
}

func TestManyChoicesWithLogprobsFitTheLeastAllowance(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	chunk := stages.Chunk{Tokens: make([]int32, 100), Logprobs: make([]stages.Logprob, 100)}
	for i := range chunk.Logprobs {
		for token := range int32(20) {
			chunk.Logprobs[i].Top = append(chunk.Logprobs[i].Top,
				stages.Logprob{Token: 20_000 + token, Logprob: -1, Bytes: []byte("word")})
		}
	}
	r.worker(stages.Config{}, stage("only", func(ctx context.Context, task *stages.Task) error { return task.Send(ctx, chunk) }))
	answers, err := o.RunRequest(r.ctx, &intake.Request{Prompts: []client.Job{prompt("x")}, Choices: 128}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for logprob := range answers[127].Packed.All() {
		if fmt.Sprint(logprob) != fmt.Sprint(chunk.Logprobs[0]) {
			t.Fatalf("got %v", logprob)
		}
	}
	if answers[127].Packed.Len() != 100 {
		t.Errorf("the last choice has %d log-probabilities", answers[127].Packed.Len())
	}
	r.awaitNothingClaimed(o)
}

// The jobs that wait hold so much that no output which was put back can claim twice its size.
func TestJobsThatWerePutBackFinishBesideAFullLine(t *testing.T) {
	r, g := newRig(t), newGate()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	const jobs = 12
	results := make(chan client.Result, jobs)
	for range jobs {
		r.admitted(o, 1, func() { results <- o.Run(r.ctx, toyJob(strings.Repeat("x", 400_000), 1536), nil) })
	}
	g.open()
	oneAtATime := writes(new(atomic.Int64), g)
	oneAtATime.Concurrency, oneAtATime.Queue = 1, -1
	r.worker(stages.Config{}, oneAtATime)
	for range jobs {
		r.succeeded(receive(r, results))
	}
	r.awaitNothingClaimed(o)
}

func TestALineOfSmallJobsLeavesRoomForOneThatOutranksThem(t *testing.T) {
	r, s := newRig(t), newTurnstile()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	r.worker(stages.Config{}, stages.Spec{Name: "only", Stage: s, Queue: -1, Ranked: true})
	batch := sized(8000)
	batch.ID, batch.Priority = "first", 1
	r.admitted(o, 1, func() { o.Run(r.ctx, batch, nil) })
	r.startedAre(s, "first")
	batch.ID = ""
	results := make(chan client.Result, 1000)
	for range cap(results) {
		go func() { results <- o.Run(r.ctx, batch, nil) }()
	}
	r.eventually("each job waits or is refused", func() bool {
		summary, _ := o.Summary(r.ctx)
		return summary.Waiting+len(results) == cap(results)
	})
	if used, limit := o.Allowance().Bytes(); used > limit/8*5 || len(results) == 0 {
		t.Errorf("%d of %d bytes are used, and %d jobs were refused", used, limit, len(results))
	}
	r.admitChoices(o, "chat", prompt("Hi"), 1)
	r.startedAre(s, "chat")
}

// An agent would answer an overflow by shortening its history, which does not help here.
func TestTooManyChoicesAreNoOverflow(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), MemoryBytes: leastBytes})
	_, err := o.RunRequest(r.ctx, &intake.Request{Prompts: slices.Repeat([]client.Job{prompt("Hi")}, 16), Choices: 64}, nil)
	if refusal, ok := errors.AsType[*client.Error](err); !ok || !refusal.Is(client.ErrOverloaded) || refusal.Retryable ||
		!strings.Contains(refusal.Message, "fewer choices") {
		t.Errorf("got %v", err)
	}
	r.awaitNothingClaimed(o)
}

func TestWhatAFrontKeepsMustFit(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{MemoryBytes: 16 << 20})
	_, err := o.RunRequest(r.ctx, &intake.Request{Prompts: []client.Job{prompt("Hi")}, Choices: 1, KeptBytes: 16 << 20}, nil)
	if !errors.Is(err, client.ErrContextExceeded) {
		t.Errorf("got %v", err)
	}
}
