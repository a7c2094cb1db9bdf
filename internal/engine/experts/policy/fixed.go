package policy

// fixed is the static policy. It ranks experts once: those used earlier by
// their rates, and the rest in the order of their first use.
type fixed struct {
	worth []float64 // zero until ranked
	next  float64   // the worth of the next expert to be ranked
}

func newFixed(c Config) *fixed {
	p := &fixed{worth: make([]float64, c.keys()), next: float64(c.keys())}
	for _, key := range Ranked(c.Rates) {
		if c.Rates[key] > 0 {
			p.Use(key)
		}
	}
	return p
}

func (p *fixed) Use(key int) {
	if p.worth[key] == 0 {
		p.worth[key] = p.next
		p.next--
	}
}

func (p *fixed) Expect(int, []float64, int) {}
func (p *fixed) EndRound([]bool) []Swap     { return nil }
func (p *fixed) Worth() []float64           { return p.worth }
func (p *fixed) AdmitsMisses() bool         { return false }
