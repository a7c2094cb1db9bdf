package orchestrator

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// delivery is how a job's large fields get to the stages of one attempt that read them. A field either travels in the task, from
// the first stage to the last that reads it, or each of its readers fetches it from the orchestrator.
type delivery struct {
	inTask  []*field
	omitted [][]string // by position: the fields that leave the task on its way there
	fetched [][]*field // by position
}

func planDelivery(e *encodedJob, route []*replica) delivery {
	d := delivery{omitted: make([][]string, len(route)+1), fetched: make([][]*field, len(route))}
	for i := range e.fields {
		f := &e.fields[i]
		var readers []int
		allFetch := true
		for position, r := range route {
			if f.isReadBy(r) {
				readers, allFetch = append(readers, position), allFetch && r.Fetches
			}
		}
		if len(readers) == 0 {
			continue
		}
		passed := readers[len(readers)-1] + 1 // the stages that would get the field in the task
		if e.mustBeFetched(f) || len(f.object) > bulkyBytes && allFetch && passed > len(readers) {
			for _, position := range readers {
				d.fetched[position] = append(d.fetched[position], f)
			}
			continue
		}
		d.inTask, d.omitted[passed] = append(d.inTask, f), append(d.omitted[passed], f.name)
	}
	return d
}

// taskBytes is about the size of the attempt's first frame.
func (d delivery) taskBytes(j *job) int {
	sizeBytes := taskCostBytes + len(j.encoded.settings)
	for _, f := range d.inTask {
		sizeBytes += len(f.object)
	}
	return sizeBytes
}

// task is a protocol.Task in JSON.
func (d delivery) task(j *job, steps []protocol.RouteStep, hint *protocol.PrefixHint) []byte {
	task := fmt.Appendf(make([]byte, 0, d.taskBytes(j)+128), `{"job":{"id":%q,"seed":%d,`, j.ID, j.seed)
	for _, f := range d.inTask {
		task = append(append(task, f.member()...), ',')
	}
	task = append(task, j.encoded.settings[1:]...)
	task, _ = wire.AppendJSON(append(task, `,"route":`...), steps) // strings and booleans cannot fail
	task, _ = wire.AppendJSON(append(task, `,"origin":`...), j.request.origin)
	if hint != nil {
		task, _ = wire.AppendJSON(append(task, `,"prefixes":`...), hint)
	}
	return append(task, '}')
}

// fetchBytes is the size of the object that a stage fetches, or zero if there is none.
func (d delivery) fetchBytes(position int) (sizeBytes int) {
	for _, f := range d.fetched[position] {
		sizeBytes += len(f.member()) + len(",")
	}
	return sizeBytes + min(sizeBytes, len("}"))
}

// fetch reads that object, without making a copy of it.
func (d delivery) fetch(position int) io.Reader {
	var readers []io.Reader
	separator := "{"
	for _, f := range d.fetched[position] {
		readers, separator = append(readers, strings.NewReader(separator), bytes.NewReader(f.member())), ","
	}
	return io.MultiReader(append(readers, strings.NewReader("}"))...)
}

// handleFetch sends a stage the fields that its task lacks. Each piece waits for its own turn on the link, so that other jobs get
// through between them.
func (o *Orchestrator) handleFetch(a *attempt, position int) {
	if position < 0 || position >= len(a.route) || a.delivery.fetched[position] == nil {
		return
	}
	fields, leftBytes := a.delivery.fetch(position), a.delivery.fetchBytes(position)
	a.delivery.fetched[position] = nil // a stage asks once
	w := a.route[position].worker
	var queuePiece func(seq int)
	queuePiece = func(seq int) {
		sizeBytes := min(leftBytes, o.windowTo(w).PieceBytes())
		o.queueFrame(w, a, sizeBytes, func() {
			piece := protocol.Frame{Kind: protocol.KindPiece, To: position, Seq: seq}
			piece.Data = make([]byte, sizeBytes)
			_, _ = io.ReadFull(fields, piece.Data) // it is in memory
			_ = o.sendTo(a, piece)                 // the stage notices a loss
			leftBytes -= sizeBytes
			if leftBytes > 0 {
				queuePiece(seq + 1)
			}
		})
	}
	queuePiece(0)
	o.sendUnsent(w)
}

// failIfUndeliverable fails a job that does not fit in a frame, if some stage has workers and none of them can fetch it.
func (o *Orchestrator) failIfUndeliverable(j *job) {
	if j.encoded.fitsInFrame() {
		return
	}
	for _, stage := range o.router.stagesOf(j.needs) {
		replicas := slices.DeleteFunc(slices.Collect(o.replicas), func(r *replica) bool { return r.Stage != stage.Name })
		// An orchestrator that has just started gives all workers time to be heard.
		if len(replicas) > 0 && !slices.ContainsFunc(replicas, j.encoded.canReach) && o.beats >= overdueBeats {
			measure := fmt.Sprintf("the job has %d bytes, and stage %s takes %d", j.encoded.sizeBytes, stage.Name, wire.MaxWholeJobBytes)
			advice := `Shorten it, or run that stage on a worker that announces "fetches"`
			o.fail(j, client.ErrContextExceeded.Withf("%s", wire.SizeMessage(measure, advice)))
		}
	}
}
