package experts

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/predict"
	"github.com/sluice/sluice/metrics"
)

// Job is the cache's view of one sequence.
type Job struct {
	cache     *Cache
	id        jobID // final before its first pass, so the recorder reads it without the lock
	usage     Usage
	predictor predict.Predictor
	decoding  bool
}

// jobID names a job in traces, on both sides of a hand-off.
type jobID struct {
	Origin uint32 // random, for each cache
	Number uint32
}

// NewJob starts to account for a sequence.
func (c *Cache) NewJob() *Job {
	c.mu.Lock()
	defer c.mu.Unlock()
	layers := c.layerOf[len(c.shape.Layers)]
	job := &Job{cache: c, id: c.nextJob, predictor: predict.Predictor{Layers: layers, Experts: c.shape.Experts}}
	c.nextJob.Number++
	return job
}

// Prompt predicts the job's experts before its prefill, and loads them as the disk allows.
func (j *Job) Prompt(tokens []int32) {
	c := j.cache
	if !c.opts.prefetchesJobs() {
		return
	}
	f := predict.Classify(c.classifier, tokens)
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.Rates != nil {
		j.setForecast(f)
	}
	j.prefetch()
}

func (j *Job) setForecast(f predict.Forecast) {
	j.predictor.Given = f
	j.cache.expect(0, 0, f.Rates, f.Tokens)
}

// prefetch queues the experts that are predicted for the job, as many as fill half the cache.
func (j *Job) prefetch() {
	if c := j.cache; c.opts.prefetchesJobs() && c.own.Len() > 0 {
		for _, key := range j.predictor.Predict(c.own, c.top().slots()/2, c.profile.Counts) {
			c.top().enqueue(key, j)
		}
	}
}

// TakeUsage returns the job's usage since the last call, and its prediction as it stands.
func (j *Job) TakeUsage() Usage {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	usage := j.usageSoFar()
	j.usage = Usage{}
	return usage
}

// PeekUsage returns what TakeUsage would, and leaves it.
func (j *Job) PeekUsage() Usage {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	return j.usageSoFar()
}

func (j *Job) usageSoFar() Usage {
	usage := j.usage
	if gpu := j.cache.gpu; gpu.GPU != nil {
		usage.Add(Usage{GPU: &metrics.GPUExperts{Backend: gpu.Facts.Backend}})
	}
	if j.predictor.Outcome != nil {
		usage.Prediction = new(*j.predictor.Outcome)
	}
	return usage
}

// Close drops the loads that wait on the job's behalf.
func (j *Job) Close() {
	c := j.cache
	c.recorder.forget(j)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tiers {
		t.loads.background = slices.DeleteFunc(t.loads.background, func(key int) bool {
			e := &t.entries[key]
			e.queued = e.requester != j || t.fits
			return !e.queued
		})
	}
	j.predictor.Release() // Entries point at the job for as long as they stay, so it must not hold much.
}

// summaryHead starts a routing summary, little endian. A byte for each rate follows, which like Confidence is in 255ths.
// A rate above 1, as in a loop, is sent as 1.
type summaryHead struct {
	Version    uint8
	Source     predict.Source
	Confidence uint8
	Job        jobID
	Tokens     uint32
}

const summaryVersion, summaryHeadBytes = 1, 15

// SummaryBytes is the size of every summary of this model.
func (j *Job) SummaryBytes() int { return summaryHeadBytes + j.cache.drafts.First }

// AppendSummary appends what is known of the job's experts, for the worker that will decode it.
func (j *Job) AppendSummary(b []byte) []byte {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	f := j.predictor.Forecast()
	toByte := func(share float64) byte { return byte(math.Round(min(share, 1) * 255)) }
	head := summaryHead{summaryVersion, f.Source, toByte(f.Confidence), j.id, uint32(f.Tokens)}
	b, _ = binary.Append(b, binary.LittleEndian, head) // fails only for a type without a fixed size
	for _, rate := range f.Rates {
		b = append(b, toByte(rate))
	}
	return append(b, make([]byte, j.cache.drafts.First-len(f.Rates))...)
}

// ReadSummary continues from what AppendSummary wrote.
func (j *Job) ReadSummary(b []byte) error {
	var head summaryHead
	_, err := binary.Decode(b, binary.LittleEndian, &head)
	if err != nil || len(b) != j.SummaryBytes() || head.Version != summaryVersion || head.Source > predict.FromClassifier {
		return fmt.Errorf("the hand-off's routing summary is not one of version %d for this model", summaryVersion)
	}
	f := predict.Forecast{Source: head.Source, Confidence: float64(head.Confidence) / 255, Tokens: int(head.Tokens)}
	for _, rate := range b[summaryHeadBytes:] {
		f.Rates = append(f.Rates, float64(rate)/255)
	}
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	j.id = head.Job
	j.setForecast(f)
	j.prefetch()
	return nil
}
