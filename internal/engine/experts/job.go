package experts

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/metrics"
)

// Job is the cache's view of one sequence. The cache's lock guards it.
type Job struct {
	cache *Cache
	id    jobID
	usage Usage

	promptUses []uint32 // by key; nil until prefill starts
	promptRows []uint32 // by layer
	forecast   forecast // the classifier's if it is confident, or what the hand-off brought
	decoding   bool

	prediction  *metrics.Prediction
	unconfirmed []bool // by key: predicted, and not used yet

	lines map[int]*trace.Line // by position: the pass under way, while it is traced
}

// jobID names a job in traces, on both sides of a hand-off.
type jobID struct {
	origin uint32 // random, for each cache
	number uint32
}

// source is what a forecast rests on. Its values travel in summaries.
type source uint8

const (
	fromCounts source = iota
	fromPrefill
	fromClassifier
)

func (s source) String() string { return [...]string{"counts", "prefill", "classifier"}[s] }

// forecast is a job's expected use of experts in decode.
type forecast struct {
	source     source
	rates      []float64 // uses per token, by key
	tokens     int       // the weight of the evidence
	confidence float64
}

const (
	// Prefill's routing earns profile.MinConfidence with a prompt of this many tokens.
	confidentPromptTokens = 16
	// classifierTokens is how long a prompt the classifier's word counts as.
	classifierTokens = 32
)

// NewJob starts to account for a sequence.
func (c *Cache) NewJob() *Job {
	c.mu.Lock()
	defer c.mu.Unlock()
	job := &Job{cache: c, id: c.nextJob}
	c.nextJob.number++
	return job
}

// Prompt predicts the job's experts before its prefill, and loads them as the disk allows.
func (j *Job) Prompt(tokens []int32) {
	c := j.cache
	if !c.opts.prefetchesJobs() {
		return
	}
	var f forecast
	if classifier := c.learned.classifier; classifier != nil {
		if class, confidence := classifier.Predict(tokens); confidence >= profile.MinConfidence {
			f = forecast{fromClassifier, classifier.Classes[class].Rates, classifierTokens, confidence}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.rates != nil {
		j.forecast = f
		c.expect(0, f.rates, f.tokens)
	}
	j.predict(j.bestForecast())
}

func (j *Job) sawInPrompt(layer int, experts []int32) {
	layout := j.cache.layout
	if j.promptUses == nil {
		j.promptUses, j.promptRows = make([]uint32, layout.Keys()), make([]uint32, len(layout.Layers))
	}
	j.promptRows[layer]++
	for _, expert := range experts {
		j.promptUses[layer*layout.Experts+int(expert)]++
	}
}

// bestForecast returns the classifier's, or else what prefill saw, which may be nothing.
func (j *Job) bestForecast() forecast {
	if j.forecast.rates != nil || j.promptUses == nil {
		return j.forecast
	}
	f := forecast{source: fromPrefill, rates: make([]float64, len(j.promptUses)), tokens: int(slices.Max(j.promptRows))}
	f.confidence = float64(f.tokens) / float64(f.tokens+confidentPromptTokens)
	for key, uses := range j.promptUses {
		f.rates[key] = float64(uses) / float64(max(j.promptRows[key/j.cache.shape.Experts], 1))
	}
	return f
}

// predict names the experts that the forecast rates highest, as many as fill
// half the cache, and queues the absent ones.
func (j *Job) predict(f forecast) {
	c := j.cache
	if !c.opts.prefetchesJobs() || c.own.keys() == 0 {
		return
	}
	if f.confidence < profile.MinConfidence {
		f = forecast{source: fromCounts, rates: c.learned.counts.Rates(), confidence: f.confidence}
	}
	j.prediction = &metrics.Prediction{Source: f.source.String(), Confidence: f.confidence, Fallback: f.source == fromCounts}
	j.unconfirmed = make([]bool, len(f.rates))
	for _, key := range c.own.ranked(f.rates)[:c.top().slots()/2] {
		if f.rates[key] > 0 {
			j.unconfirmed[key] = true
			j.prediction.Size++
			c.top().enqueue(key, j)
		}
	}
}

// beginDecode settles the prediction, now that the whole prompt has been seen.
func (j *Job) beginDecode() {
	if !j.decoding && j.cache.opts.prefetchesJobs() {
		j.predict(j.bestForecast())
	}
	j.decoding = true
}

func (j *Job) use(key int) {
	if j.unconfirmed != nil && j.unconfirmed[key] {
		j.unconfirmed[key] = false
		j.prediction.Used++
	}
}

// TakeUsage returns the job's usage since the last call, and its prediction as it stands.
func (j *Job) TakeUsage() Usage {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	usage := j.usage
	if gpu := j.cache.gpu; gpu.GPU != nil {
		usage.Add(Usage{GPU: &metrics.GPUExperts{Backend: gpu.Facts.Backend}})
	}
	if j.usage = (Usage{}); j.prediction != nil {
		usage.Prediction = new(*j.prediction)
	}
	return usage
}

// Close drops the loads that wait on the job's behalf.
func (j *Job) Close() {
	c := j.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tiers {
		t.loads.background = slices.DeleteFunc(t.loads.background, func(key int) bool {
			e := &t.entries[key]
			e.queued = e.payer != j || t.fits
			return !e.queued
		})
	}
	// Entries point at the job for as long as they stay, so it must not hold much.
	j.promptUses, j.forecast, j.unconfirmed, j.lines = nil, forecast{}, nil, nil
}

// A summary is a version, the forecast's source and confidence (a byte each),
// the job's origin and number and the forecast's tokens (4 bytes each), and a byte for each rate.
const (
	summaryVersion   = 1
	summaryHeadBytes = 15
)

// SummaryBytes is the size of every summary of this model.
func (j *Job) SummaryBytes() int { return summaryHeadBytes + j.cache.layout.Keys() }

// AppendSummary appends what is known of the job's experts, for the worker that will decode it.
func (j *Job) AppendSummary(b []byte) []byte {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	f := j.bestForecast()
	toByte := func(share float64) byte { return byte(math.Round(share * 255)) }
	b = append(b, summaryVersion, byte(f.source), toByte(f.confidence))
	for _, n := range []uint32{j.id.origin, j.id.number, uint32(f.tokens)} {
		b = binary.LittleEndian.AppendUint32(b, n)
	}
	for _, rate := range f.rates {
		b = append(b, toByte(rate))
	}
	return append(b, make([]byte, j.cache.layout.Keys()-len(f.rates))...)
}

// ReadSummary continues from what AppendSummary wrote.
func (j *Job) ReadSummary(b []byte) error {
	if len(b) != j.SummaryBytes() || b[0] != summaryVersion || source(b[1]) > fromClassifier {
		return fmt.Errorf("the hand-off's routing summary is not one of version %d for this model", summaryVersion)
	}
	f := forecast{source: source(b[1]), confidence: float64(b[2]) / 255, tokens: int(binary.LittleEndian.Uint32(b[11:]))}
	for _, rate := range b[summaryHeadBytes:] {
		f.rates = append(f.rates, float64(rate)/255)
	}
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	j.id, j.forecast = jobID{binary.LittleEndian.Uint32(b[3:]), binary.LittleEndian.Uint32(b[7:])}, f
	j.cache.expect(0, f.rates, f.tokens)
	j.predict(f)
	return nil
}
