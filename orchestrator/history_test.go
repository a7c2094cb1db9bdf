package orchestrator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func (r *rig) runAs(o *orchestrator.Orchestrator, batch, id string) client.Result {
	job := prompt("hello")
	job.Batch, job.ID = batch, id
	return o.Run(r.ctx, job, nil)
}

// historyIDs lists the jobs that a query gives, and its warnings.
func (r *rig) historyIDs(query metrics.HistoryQuery) (ids []string, warnings string) {
	r.t.Helper()
	list, err := r.client.History(r.ctx, query)
	if err != nil {
		r.t.Fatal(err)
	}
	for _, row := range list.Requests {
		ids = append(ids, row.ID)
	}
	return ids, strings.Join(list.Warnings, "; ")
}

func TestHistoryCoversAllOrchestrators(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		hasJetStream bool
		afterStop    []string
		warning      string
	}{
		"with JetStream, also those that have stopped": {true, []string{"b", "a"}, ""},
		"without it, those that run":                   {false, []string{"b"}, "no JetStream"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := broker.Config{Listen: "127.0.0.1:0"}
			if test.hasJetStream {
				server.DataDir = t.TempDir()
			}
			r := newRigOn(t, server)
			config := orchestrator.Config{Stages: streaming("only")}
			first, second := r.orchestrator(config), r.orchestrator(config)
			r.worker(stages.Config{}, stage("only", relay))
			for _, o := range []*orchestrator.Orchestrator{first, second} {
				r.eventually("the orchestrators know each other", func() bool {
					summary, _ := o.Summary(r.ctx)
					return summary.Orchestrators == 2
				})
			}
			r.succeeded(r.runAs(first, "", "a"))
			r.succeeded(r.runAs(second, "", "b"))
			for _, o := range []*orchestrator.Orchestrator{first, second} {
				if list, err := o.History(r.ctx, metrics.HistoryQuery{}); err != nil || len(list.Requests) != 2 {
					t.Errorf("an orchestrator lists %+v, %v", list, err)
				}
			}
			first.Close()
			ids, warnings := r.historyIDs(metrics.HistoryQuery{})
			if !slices.Equal(ids, test.afterStop) || !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
				t.Errorf("after one has stopped, the history has %q, and warns %q", ids, warnings)
			}
		})
	}
}

func TestExplainFindsAJobByTheIDThatItsUserGave(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stage("only", relay))
	private := wire.NewPrivateBatch()
	totals := map[[2]string][]float64{} // the last first
	for _, key := range [][2]string{{"", "row"}, {"", "row-1"}, {"", `a "b"/é`}, {private, "row"}, {"", "row"}} {
		totals[key] = slices.Insert(totals[key], 0, r.succeeded(r.runAs(o, key[0], key[1])).Stats.E2E.TotalMS)
	}
	for key, want := range totals {
		found, err := r.client.Explain(r.ctx, key[0], key[1])
		var got []float64
		for _, job := range found.Jobs {
			got = append(got, job.Stats.E2E.TotalMS)
			if !slices.ContainsFunc(job.Timeline, func(i metrics.Interval) bool { return i.Name == "only" }) {
				t.Errorf("%q has the timeline %+v", key, job.Timeline)
			}
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives jobs of %v ms, want %v: %v", key, got, want, err)
		}
		if text, _ := json.Marshal(found); strings.Contains(string(text), private) {
			t.Errorf("the history gives away a private batch's name: %s", text)
		}
	}
	if _, err := r.client.Explain(r.ctx, "other", "row"); !errors.Is(err, client.ErrUnknownJob) || !strings.Contains(err.Error(), "7 days") {
		t.Errorf("a job of another batch gives %v", err)
	}
}

func TestExplainTellsAJobThatHasNotEnded(t *testing.T) {
	t.Parallel()
	r, g := newRig(t), newGate()
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stage("only", g.Process))
	ended := make(chan client.Result, 1)
	go func() { ended <- r.runAs(o, "", "slow") }()
	receive(r, g.reached)
	if _, err := r.client.Explain(r.ctx, "", "slow"); !errors.Is(err, client.ErrNotEnded) {
		t.Errorf("a running job gives %v", err)
	}
	g.open()
	r.succeeded(receive(r, ended))
	if found, err := r.client.Explain(r.ctx, "", "slow"); err != nil || len(found.Jobs) != 1 {
		t.Errorf("a job that has just ended gives %+v, %v", found, err)
	}
}

func TestHistoryHasNoMessageThatQuotesAJob(t *testing.T) {
	t.Parallel()
	const secret = "my password is swordfish"
	failures := map[string]struct {
		err    error
		public string
	}{
		"plain":    {errors.New(secret), "only failed"},
		"invalid":  {client.ErrInvalidJob.Withf("messages[%s]: bad", secret), "only refused the job for its messages;"},
		"long":     {client.ErrContextExceeded.Withf("%s%s", wire.ContextMessage(900, 512), secret), "900 tokens > 511 maximum"},
		"posing":   {client.ErrDeadline.Withf("the job ran past its timeout of %s", secret), "only failed"},
		"own":      {&client.Error{Code: "censored", Message: secret}, "only failed"},
		"bad-code": {&client.Error{Code: secret, Message: secret}, "only failed"},
	}
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	r.worker(stages.Config{}, stage("only", func(ctx context.Context, task *stages.Task) error {
		if failure, ok := failures[task.Job().ID]; ok {
			return failure.err
		}
		<-ctx.Done()
		return ctx.Err()
	}))
	explained := func(id string) (message, all string) {
		found, err := r.client.Explain(r.ctx, "", id)
		if err != nil {
			t.Fatal(err)
		}
		return found.Jobs[0].ErrorMessage, fmt.Sprintf("%+v", found)
	}
	for id, failure := range failures {
		if result := r.runAs(o, "", id); !strings.Contains(result.Error.Message, secret) {
			t.Errorf("%s: the caller is told only %v", id, result.Error)
		}
		if message, all := explained(id); !strings.Contains(message, failure.public) || strings.Contains(all, "swordfish") {
			t.Errorf("%s: the history has %s", id, all)
		}
	}
	if ids, _ := r.historyIDs(metrics.HistoryQuery{Search: "swordfish"}); ids != nil {
		t.Errorf("a search finds the secret in %q", ids)
	}

	late := prompt(secret)
	late.ID, late.TimeoutSeconds = "late", new(0.01)
	told := o.Run(r.ctx, late, nil).Error.Message
	if message, all := explained("late"); message != told || strings.Contains(all, "swordfish") {
		t.Errorf("the orchestrator said %q, and the history has %s", told, all)
	}
}

func TestHistoryRefusesABadQueryByName(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.orchestrator(orchestrator.Config{})
	for body, want := range map[string]string{
		``:                               `{"requests":[]`,
		`unheard-of`:                     `no job has the id \"unheard-of\"`,
		`{"id": 7}`:                      `no job has the id \"7\"`,
		`{"slowest": true}`:              `unknown field \"slowest\"`,
		`{"order": "oldest"}`:            "order must be recent or slowest",
		`{"limit": 501}`:                 "limit must be 1 to 500",
		`{"batch": "b"}`:                 `{"requests":[]`,
		`{"since": "2h", "until": "1h"}`: `{"requests":[]`,
		`{"since": "1h", "until": "2h"}`: "until is before since",
		`{"since": "noon"}`:              "how long ago",
		`{"id": "a", "batch": "\n"}`:     "an id must be",
		`{"id": "a", "failed": true}`:    "takes no other field",
	} {
		reply, err := r.conn.RequestWithContext(r.ctx, "sluice.history", []byte(body))
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(string(reply.Data), want) {
			t.Errorf("%s is answered with %s, which lacks %s", body, reply.Data, want)
		}
	}
}

func TestExplainNoticesARestartBeforeTheOldProcessIsMissed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only")})
	box := stages.Config{Replica: "box"}
	r.worker(box, stage("only", relay)) // it stays, as a killed one seems to for a while
	r.succeeded(r.runAs(o, "", "a"))
	hasWarning := func() bool {
		found, err := o.Explain(r.ctx, "", "a")
		return err == nil && strings.Contains(strings.Join(found.Warnings, ""), "the worker box has restarted")
	}
	if hasWarning() {
		t.Error("a worker that runs on is said to have restarted")
	}
	r.worker(box, stage("only", relay))
	r.eventually("the restart is told", hasWarning)
}
