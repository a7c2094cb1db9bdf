package orchestrator

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire/protocol"
)

// departure is why a worker or a part has left, as the log has it.
type departure string

const (
	leftDrained departure = "drained" // it took no more jobs, and then said goodbye
	leftStopped departure = "stopped" // it said goodbye at once
	leftFaulty  departure = "fault"   // it said goodbye after a fault
	leftSilent  departure = "silent"  // its heartbeats stopped
)

// departureOf reads a member's last announcement.
func departureOf(isGone, isFaulty, isDraining bool) departure {
	switch {
	case !isGone:
		return leftSilent
	case isFaulty:
		return leftFaulty
	case isDraining:
		return leftDrained
	}
	return leftStopped
}

// logRoutine logs a change of membership that needs nobody's attention.
func (o *Orchestrator) logRoutine(message string, attributes ...any) {
	level := slog.LevelInfo
	if o.config.QuietWorkers {
		level = slog.LevelDebug
	}
	o.config.Log.Log(context.Background(), level, message, attributes...)
}

func (o *Orchestrator) logDeparture(message string, why departure, attributes ...any) {
	attributes = append(attributes, "reason", string(why))
	if why == leftSilent || why == leftFaulty {
		o.config.Log.Warn(message, attributes...)
	} else {
		o.logRoutine(message, attributes...)
	}
}

// attributes names a worker in the log.
func (w *worker) attributes() []any {
	var stages, models []string
	for _, state := range w.Stages {
		stages = append(stages, state.Stage)
		if state.Model != "" && !slices.Contains(models, state.Model) {
			models = append(models, state.Model)
		}
	}
	attributes := []any{"replica", w.Replica, "host", w.Host, "stages", strings.Join(stages, ",")}
	if models != nil {
		attributes = append(attributes, "model", strings.Join(models, ","))
	}
	return attributes
}

func (p *partWorker) attributes() []any {
	return []any{"replica", p.Replica, "host", p.Host, "layers", p.Range(), "model", p.Model}
}

func (o *Orchestrator) logJoined(w *worker) {
	isUseful := func(stage Stage) bool {
		return slices.ContainsFunc(w.Stages, func(state protocol.StageState) bool { return state.Stage == stage.Name })
	}
	switch log := o.config.Log.With(w.attributes()...); {
	case w.Version != protocol.Version:
		log.Warn("a worker gets no jobs: run the same version everywhere", "reason", (&replica{worker: w}).state())
		if w.Version < protocol.Version {
			_ = o.conn.Publish(o.prefix.Inbox(w.Inbox), protocol.Refusal()) // it is only for the worker's log
		}
	case !slices.ContainsFunc(o.config.allStages(), isUseful):
		log.Warn("a worker gets no jobs: the pipeline has none of its stages", "pipeline", strings.Join(stageNames(o.config.Stages), ","))
	default:
		o.logRoutine("a worker joined", w.attributes()...)
	}
}

// logFault logs when a worker's fault begins and when it ends. Its text may change in between.
func (o *Orchestrator) logFault(w *worker) {
	switch {
	case w.Fault != "" && !w.warnedOfFault:
		o.config.Log.Warn("a worker gets no jobs: it has a fault", "replica", w.Replica, "fault", w.Fault)
	case w.Fault == "" && w.warnedOfFault:
		o.logRoutine("a worker has recovered", "replica", w.Replica)
	}
	w.warnedOfFault = w.Fault != ""
}
