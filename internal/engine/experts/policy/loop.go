package policy

// Loop is the layers from First up to, and without, End, which a token passes through Visits times in a row. They have one set of
// experts. The zero value is a model without a loop.
type Loop struct {
	First  int `json:"first"`
	End    int `json:"end"`
	Visits int `json:"visits"`
}

// Has tells whether a layer is in the loop.
func (l Loop) Has(layer int) bool { return l.First <= layer && layer < l.End }

// Steps is the number of layers that a token passes through in a model of so many, where each visit counts.
func (l Loop) Steps(layers int) int { return layers + (l.End-l.First)*max(l.Visits-1, 0) }

// Step returns the place of a visit to a layer among those steps.
func (l Loop) Step(layer, visit int) int {
	if layer >= l.End {
		return l.Steps(layer)
	}
	return layer + visit*(l.End-l.First)
}

// LayerAt returns the layer of a step.
func (l Loop) LayerAt(step int) int {
	switch after := l.Steps(l.End); {
	case step >= after:
		return l.End + step - after
	case step >= l.First:
		return l.First + (step-l.First)%(l.End-l.First)
	}
	return step
}

// VisitsTo returns how often a token passes through a layer.
func (l Loop) VisitsTo(layer int) int {
	if l.Has(layer) {
		return l.Visits
	}
	return 1
}
