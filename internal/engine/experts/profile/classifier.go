package profile

import (
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/host/wholefile"
)

// MinConfidence is the least at which a prediction is used instead of the running counts.
const MinConfidence = 0.5

const (
	classifierFormat = "sluice-expert-classifier"
	// inverseTemperature turns differences of cosine similarity into odds.
	inverseTemperature = 20
)

// Classifier tells from a prompt's tokens which kind of job it starts, and so
// which experts its answer will use. It picks the class whose mean tf-idf vector
// is nearest to the prompt's.
type Classifier struct {
	Classes []Class `json:"classes"`
	// Terms holds, for each token that tells prompts apart, its weight in each class.
	Terms map[int32]Term `json:"terms"`
}

// Class is a group of jobs that used similar experts.
type Class struct {
	Jobs  int       `json:"jobs"`
	Rates []float64 `json:"rates"` // decode's uses per token, by key; at most 1
}

type Term struct {
	IDF     float64   `json:"rarity"`  // inverse document frequency
	Weights []float64 `json:"weights"` // by class
}

// Predict returns the prompt's class, and a confidence: the class's share of a
// softmax over all classes and one more, which stands for "none of these".
func (c *Classifier) Predict(prompt []int32) (class int, confidence float64) {
	similarity := make([]float64, len(c.Classes))
	length := 0.0
	for _, token := range Distinct(prompt) {
		term, known := c.Terms[token]
		if !known {
			length++ // Unknown words make a prompt less like every class.
		}
		length += term.IDF * term.IDF
		for i, weight := range term.Weights {
			similarity[i] += term.IDF * weight
		}
	}
	class = slices.Index(similarity, slices.Max(similarity))
	odds := func(s float64) float64 {
		return math.Exp(inverseTemperature * (s - similarity[class]) / math.Sqrt(max(length, 1e-9)))
	}
	total := odds(0)
	for _, s := range similarity {
		total += odds(s)
	}
	return class, 1 / total
}

// Distinct returns the terms of a prompt: each of its tokens once, sorted.
func Distinct(tokens []int32) []int32 { return slices.Compact(slices.Sorted(slices.Values(tokens))) }

// Save replaces the file at path. It holds tokens of prompts, so only its owner may read it.
func (c *Classifier) Save(path string, model Model) error {
	return save(path, wholefile.Private, classifierFormat, model, c)
}

func LoadClassifier(path string, model Model) (*Classifier, error) {
	c, err := load[Classifier](path, classifierFormat, model)
	if err != nil {
		return nil, err
	}
	isValid := len(c.Classes) > 0
	for _, class := range c.Classes {
		isValid = isValid && len(class.Rates) == model.Keys && within(class.Rates, 0, 1)
	}
	for _, term := range c.Terms {
		isValid = isValid && len(term.Weights) == len(c.Classes) && within(term.Weights, 0, 1) && term.IDF >= 0 && term.IDF < 100
	}
	if !isValid {
		return nil, errors.New("its classes are damaged")
	}
	return &c, nil
}
