package regular

import (
	"errors"
	"slices"
	"unicode/utf8"
)

// Kind says what a [Rule] holds a text to.
type Kind uint8

// The kinds of Rule.
const (
	// Search is a pattern that matches somewhere in the text.
	Search Kind = iota
	// Whole is a pattern that matches all of the text.
	Whole
	// Format is the name of a format for which [IsFormat] holds.
	Format
	// OneOf lists texts.
	OneOf
)

// Rule is a condition on a text.
type Rule struct {
	Kind      Kind
	IsNegated bool
	Source    string
	Texts     []string // of a OneOf, which has at least one
}

// Texts are those that keep all rules, and have from MinLength to MaxLength characters.
type Texts struct {
	Rules                []Rule
	MinLength, MaxLength int
}

// CheckPattern returns why no automaton can be made for a pattern, as far as reading it tells.
func CheckPattern(budget *Budget, pattern string) error {
	_, err := parse(budget, pattern)
	return err
}

// compiled is Texts as a condition. Its lengths include those that its patterns set.
type compiled struct {
	conditions
	start                clause
	minLength, maxLength int
}

func (t Texts) compile(budget *Budget) (*compiled, error) {
	c := &compiled{
		conditions: conditions{program: newProgram(budget), formulaIDs: map[string]int32{}},
		minLength:  t.MinLength, maxLength: t.MaxLength,
	}
	for _, rule := range t.Rules {
		start, err := c.compileRule(rule)
		if err != nil {
			return nil, err
		}
		if rule.IsNegated {
			start = c.add(instruction{op: opAhead, isNegated: true, other: start, next: matches})
		}
		c.start = c.start.and(clauseOf(literal(start)))
		if !budget.spend(len(c.start)/32, 0) {
			return nil, ErrTooLarge
		}
	}
	return c, nil
}

func (c *compiled) compileRule(rule Rule) (address, error) {
	source := rule.Source
	switch rule.Kind {
	case OneOf:
		var texts [][]rune
		for _, text := range rule.Texts {
			if !c.budget.spend(4, entryBytes+4*len(text)) {
				return fails, ErrTooLarge
			}
			texts = append(texts, []rune(text))
		}
		slices.SortFunc(texts, slices.Compare)
		return c.oneOf(slices.CompactFunc(texts, slices.Equal)), nil
	case Format:
		source = formatPattern(source)
		if source == "" {
			return fails, errors.New("no automaton can check this format")
		}
	}
	e, err := parse(c.budget, source)
	if err != nil {
		return fails, err
	}
	if rule.Kind != Search {
		e = sequence(textStart(), e, textEnd())
	}
	if !rule.IsNegated {
		e.takeLengths(false, func(least, most int) {
			c.minLength = max(c.minLength, least)
			if most != Unbounded && (c.maxLength == Unbounded || most < c.maxLength) {
				c.maxLength = most
			}
		})
	}
	return c.search(e), nil
}

// HasLength reports whether text is as long as they may be.
func (t Texts) HasLength(text string) bool {
	length := utf8.RuneCountInString(text)
	return length >= t.MinLength && (t.MaxLength == Unbounded || length <= t.MaxLength)
}

// Contain reports whether text is one of them. It needs no automaton.
func (t Texts) Contain(budget *Budget, text string) (bool, error) {
	c, err := t.compile(budget)
	if err != nil {
		return false, err
	}
	if !(Texts{MinLength: c.minLength, MaxLength: c.maxLength}).HasLength(text) {
		return false, nil
	}
	rest, at := formula{c.start}, c.firstPlace()
	for _, at.character = range text {
		rest, at = c.derive(rest, at, false), c.after(at)
		if len(rest) == 0 || rest.isAlways() {
			break
		}
	}
	at.character = endOfText
	isMatch := c.derive(rest, at, false).isAlways()
	if !budget.holds() {
		return false, ErrTooLarge
	}
	return isMatch, nil
}

// Automaton returns an automaton for exactly these texts.
func (t Texts) Automaton(budget *Budget) (*Automaton, error) {
	c, err := t.compile(budget)
	if err != nil {
		return nil, err
	}
	bytesLeft := budget.Bytes
	a, err := c.explore()
	if err != nil || a.limit(c.minLength, c.maxLength) {
		return a, err
	}
	// The lengths are too close to each other to be left to a counter, so the states count up to the lower one.
	budget.Bytes = bytesLeft
	c.start = c.start.and(clauseOf(literal(c.compile(repeat(character(Any), c.minLength, c.minLength), false, matches))))
	a, err = c.explore()
	if err == nil {
		a.limit(0, c.maxLength)
	}
	return a, err
}

func (c *compiled) explore() (*Automaton, error) {
	type state struct {
		clause
		place
	}
	return explore(c.budget, state{c.start, c.firstPlace()}, c.maxLength, func(s state, edge func(Set, state)) bool {
		c.budget.spend(0, len(s.clause)+len(s.history))
		at := s.place
		for _, set := range c.alphabet(s.clause, at) {
			at.character = set.edge(0)
			rest := c.derive(formula{s.clause}, at, false)
			if len(rest) == 0 {
				continue
			}
			next := c.after(at)
			for _, one := range rest {
				edge(set, state{one, next})
			}
		}
		at.character = endOfText
		return c.derive(formula{s.clause}, at, false).isAlways()
	})
}
