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

// VisitsTo returns how often a token passes through a layer.
func (l Loop) VisitsTo(layer int) int {
	if l.Has(layer) {
		return l.Visits
	}
	return 1
}
