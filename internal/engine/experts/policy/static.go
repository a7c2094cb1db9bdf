package policy

// static ranks experts once: those used earlier by their rates, and the rest in the order of their first use.
type static struct {
	Base         // a score is zero until its expert is ranked
	next float64 // the score of the next expert to be ranked
}

func newStatic(c Config) *static {
	p := &static{Base: c.base(), next: float64(c.keys())}
	for _, key := range Ranked(c.Rates) {
		if c.Rates[key] > 0 {
			p.Use(key)
		}
	}
	return p
}

func (p *static) Use(key int) {
	if p.Score[key] == 0 {
		p.Score[key] = p.next
		p.next--
	}
}

func (p *static) AdmitsMisses() bool { return false }
