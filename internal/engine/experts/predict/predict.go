// Package predict tells from a job's prompt which experts its decode will use, and measures how right that was.
package predict

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/metrics"
)

// Source is what a forecast rests on. Its values travel in hand-offs.
type Source uint8

// The sources, the weakest first.
const (
	FromCounts Source = iota
	FromPrefill
	FromClassifier
)

func (s Source) String() string { return [...]string{"counts", "prefill", "classifier"}[s] }

const (
	// Prefill's routing reaches profile.MinConfidence with a prompt of this many tokens.
	confidentPromptTokens = 16
	// The classifier's forecast weighs as much as the routing of a prompt of this many tokens.
	classifierTokens = 32
)

// Forecast is a job's expected use of experts in decode.
type Forecast struct {
	Source     Source
	Rates      []float64 // uses per token, by key; nil if nothing is known
	Tokens     int       // the weight of the evidence
	Confidence float64
}

// Classify returns the classifier's forecast for a prompt, or none if it is unsure or nil.
func Classify(classifier *profile.Classifier, prompt []int32) Forecast {
	if classifier != nil {
		if class, confidence := classifier.Predict(prompt); confidence >= profile.MinConfidence {
			return Forecast{FromClassifier, classifier.Classes[class].Rates, classifierTokens, confidence}
		}
	}
	return Forecast{}
}

// Predictor observes the routing of one job. It is not safe for concurrent use.
type Predictor struct {
	Layers, Experts int
	Given           Forecast            // by the classifier or a hand-off; preferred to the prefill seen here
	Outcome         *metrics.Prediction // of the latest Predict

	promptUses  []uint32 // by key; nil until prefill starts
	promptRows  []uint32 // by layer
	unconfirmed []bool   // by key: predicted, and not used yet
}

// ObservePrefill counts the experts that one token of the prompt chose in one visit to a layer.
func (p *Predictor) ObservePrefill(layer, visit int, experts []int32) {
	if p.promptUses == nil {
		p.promptUses, p.promptRows = make([]uint32, p.Layers*p.Experts), make([]uint32, p.Layers)
	}
	if visit == 0 {
		p.promptRows[layer]++
	}
	for _, expert := range experts {
		p.promptUses[layer*p.Experts+int(expert)]++
	}
}

// ObserveDecode checks a look-up against the prediction.
func (p *Predictor) ObserveDecode(key int) {
	if p.unconfirmed != nil && p.unconfirmed[key] {
		p.unconfirmed[key] = false
		p.Outcome.Used++
	}
}

// Forecast returns the given one, or else what prefill has shown, which may be nothing.
func (p *Predictor) Forecast() Forecast {
	if p.Given.Rates != nil || p.promptUses == nil {
		return p.Given
	}
	f := Forecast{Source: FromPrefill, Rates: make([]float64, len(p.promptUses)), Tokens: int(slices.Max(p.promptRows))}
	f.Confidence = float64(f.Tokens) / float64(f.Tokens+confidentPromptTokens)
	for key, uses := range p.promptUses {
		f.Rates[key] = float64(uses) / float64(max(p.promptRows[key/p.Experts], 1))
	}
	return f
}

// Predict returns at most limit of the keys, the likeliest first. Without a confident forecast it goes by fallback.
func (p *Predictor) Predict(keys policy.KeyRange, limit int, fallback *profile.Counts) []int {
	f := p.Forecast()
	if f.Confidence < profile.MinConfidence {
		f.Source, f.Rates = FromCounts, fallback.Rates()
	}
	predicted := slices.DeleteFunc(keys.Ranked(f.Rates)[:limit], func(key int) bool { return f.Rates[key] <= 0 })
	p.Outcome = &metrics.Prediction{
		Source: f.Source.String(), Confidence: f.Confidence, Fallback: f.Source == FromCounts, Size: len(predicted),
	}
	p.unconfirmed = make([]bool, len(f.Rates))
	for _, key := range predicted {
		p.unconfirmed[key] = true
	}
	return predicted
}

// Release frees all but the outcome.
func (p *Predictor) Release() { p.promptUses, p.Given, p.unconfirmed = nil, Forecast{}, nil }
