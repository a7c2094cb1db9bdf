package orchestrator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func withImage() client.Job {
	return client.Job{Messages: []client.Message{{Role: "user", Content: "x", Images: []client.Image{{Data: []byte("x")}}}}}
}

func declaring(replica string, abilities ...client.Ability) stages.Config {
	return stages.Config{Replica: replica, Models: []client.Model{{Name: "a", Abilities: abilities}}}
}

func withMMProj(spec stages.Spec, mmproj string) stages.Spec {
	spec.Model, spec.Fingerprint, spec.ImageFingerprint = "a", "h", mmproj
	return spec
}

func TestImagesGoOnlyToAReplicaThatCanSee(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), Encoder: "encoder"})
	r.worker(stages.Config{Replica: "encoder"}, signing("encoder", "a"))
	r.worker(declaring("blind-1", client.Generate), signing("only", "a"))
	r.awaitWorkers(o, 2)
	seeing := r.worker(declaring("seeing", client.Generate, client.See), signing("only", "a"))
	r.awaitWorkers(o, 3)
	r.worker(declaring("blind-2", client.Generate), signing("only", "a"))
	r.awaitWorkers(o, 4)
	if got := r.succeeded(r.run(withImage())).Stats.Stages[0].Replica; got != "seeing" {
		t.Errorf("the job went to %s", got)
	}
	seeing.Close()
	r.modelsAre(o, "[{a [generate] 0}]")
}

func TestAJobKeepsItsImageEncoder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), Encoder: "encoder", NoWorkerTimeout: time.Millisecond})
	hang := stage("encoder", func(ctx context.Context, task *stages.Task) error {
		_ = task.Send(ctx, stages.Chunk{Text: "x"})
		<-ctx.Done()
		return ctx.Err()
	})
	first := r.worker(stages.Config{Replica: "encoder-p"}, withMMProj(hang, "p"))
	r.worker(declaring("q", client.Generate, client.See), withMMProj(stage("only", relay), "q"))
	r.awaitWorkers(o, 2)
	r.failed(r.run(withImage()), client.ErrNoWorker, "encoder has a (h+mmproj=p), only has a (h+mmproj=q)")

	r.worker(declaring("p", client.Generate, client.See), withMMProj(stage("only", relay), "p"))
	r.awaitWorkers(o, 3)
	result := o.Run(r.ctx, withImage(), func(client.Delta) error {
		r.worker(stages.Config{Replica: "encoder-q"}, withMMProj(stage("encoder", relay), "q"))
		r.awaitWorkers(o, 4)
		first.Close()
		return nil
	})
	r.failed(result, client.ErrNoWorker, "no workers have the model that began this job")
	if got := r.succeeded(r.run(withImage())).Fingerprint; got != "h+mmproj=q" {
		t.Errorf("a new job ran on %s", got)
	}
}

// gaugesAre waits for the series of one gauge, each given as its label and value.
func (r *rig) gaugesAre(o *orchestrator.Orchestrator, name, want string) {
	r.t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(o.Metrics())
	r.eventually(name+" is "+want, func() bool {
		families, err := registry.Gather()
		var got []string
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() == name {
					got = append(got, fmt.Sprint(m.GetLabel()[0].GetValue(), "=", m.GetGauge().GetValue()))
				}
			}
		}
		return err == nil && strings.Join(got, " ") == want
	})
}

func TestReadinessIsByModel(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("only"), Encoder: "encoder", ModelNames: []string{"e"}})
	r.gaugesAre(o, "sluice_model_ready", "e=0")
	r.gaugesAre(o, "sluice_stage_ready_workers", "only=0")
	r.worker(stages.Config{Replica: "e", Models: []client.Model{{Name: "e", Abilities: []client.Ability{client.Embed}}}}, signing("encoder", "e"))
	r.gaugesAre(o, "sluice_stage_ready_workers", "encoder=1")

	a := r.worker(declaring("a", client.Generate), signing("only", "a"))
	r.worker(stages.Config{Replica: "b"}, signing("only", "b"))
	r.gaugesAre(o, "sluice_model_ready", "a=1 b=1 e=1")
	a.Close()
	r.gaugesAre(o, "sluice_model_ready", "a=0 b=1 e=1")
	r.gaugesAre(o, "sluice_stage_ready_workers", "encoder=1 only=1")
}
