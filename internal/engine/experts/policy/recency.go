package policy

// recency is LRU: an expert's worth is the time of its last use.
type recency struct {
	lastUse []float64
	clock   float64
}

func newRecency(c Config) *recency {
	p := &recency{lastUse: make([]float64, c.keys())}
	order := Ranked(c.Rates)
	for i := len(order) - 1; i >= 0; i-- {
		p.Use(order[i]) // The most used starts as the most recent.
	}
	return p
}

func (p *recency) Use(key int) {
	p.clock++
	p.lastUse[key] = p.clock
}

func (p *recency) Expect(int, []float64, int) {}
func (p *recency) EndRound([]bool) []Swap     { return nil }
func (p *recency) Worth() []float64           { return p.lastUse }
func (p *recency) AdmitsMisses() bool         { return true }
