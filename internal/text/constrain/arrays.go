package constrain

import (
	"encoding/json"
	"slices"
	"strconv"
)

// arrayRules are what the facts of a shape say of arrays.
type arrayRules struct {
	*compiler
	facts    []*fact
	count    span
	leading  int // the items from this index on are all alike
	contains []*fact
	unique   *value // the keyword, if it is set
}

// itemSchemas returns the array of schemas for the first items, and the schema for the rest. Each may be nil.
func itemSchemas(schema *value) (leading, rest *value) {
	if items := schema.get("items"); items.is("[") { // as before 2020
		return items, subschema(schema, "additionalItems")
	}
	return schema.get("prefixItems"), subschema(schema, "items")
}

func (c *compiler) arrayOf(facts []*fact) *arrayRules {
	r := &arrayRules{compiler: c, facts: facts, count: anyCount()}
	for _, f := range facts {
		switch f.kind {
		case factItemCount:
			r.count = r.count.and(f.span)
		case factLiteral:
			r.count, r.leading = r.count.and(span{len(f.items()), len(f.items())}), max(r.leading, len(f.items()))
		case factItems:
			leading, rest := itemSchemas(f.value)
			r.leading = max(r.leading, len(leading.items()))
			if rest.is("f") {
				r.count = r.count.and(span{0, len(leading.items())})
			}
		case factItem:
			r.count, r.leading = r.count.and(span{f.index + 1, Unbounded}), max(r.leading, f.index+1)
		case factContains:
			if f.span != anyCount() {
				r.contains, r.leading = append(r.contains, f), max(r.leading, f.index)
			}
			if f.least > 0 {
				r.count = r.count.and(span{f.index + f.least, Unbounded})
			}
		case factKeyword:
			if f.value.name == "uniqueItems" && f.is("t") {
				r.unique = f.value
			}
		}
	}
	return r
}

// item returns the terms for the item at an index.
func (r *arrayRules) item(index int) (terms []term) {
	r.work += len(r.facts)
	covered := -1 // the last fact that has evaluated the item
	for i, f := range r.facts {
		switch {
		case f.kind == factLiteral && index < len(f.items()):
			terms = append(terms, term{value: &f.items()[index], isLiteral: true})
		case f.kind == factItem && f.index == index:
			terms = append(terms, f.term)
		case f.kind == factUnevaluated && f.value.name == "unevaluatedItems":
			if covered < f.index {
				terms = append(terms, f.term)
			}
			covered = i
		case f.kind == factItems:
			leading, schema := itemSchemas(f.value)
			if index < len(leading.items()) {
				schema = &leading.items()[index]
			}
			if schema != nil {
				terms, covered = append(terms, term{value: schema}), i
			}
		}
	}
	return terms
}

func (r *arrayRules) isPossible() bool {
	if r.count.isEmpty() || slices.ContainsFunc(r.contains, func(f *fact) bool { return f.isEmpty() }) {
		return false
	}
	if r.hasUnevaluated(r.facts) {
		return true
	}
	for i := range min(r.count.least, r.leading+1) {
		if r.contradict(r.item(i)) {
			return false
		}
	}
	return !slices.ContainsFunc(r.contains, func(f *fact) bool {
		return f.least > 0 && f.index == r.leading && r.contradict(append(r.item(r.leading), f.term))
	})
}

// hasUnevaluated reports whether facts may say more than their schema does, and so can prove nothing: a shape knows
// only what its own choice of anyOf evaluates.
func (c *compiler) hasUnevaluated(facts []*fact) bool {
	return slices.ContainsFunc(facts, func(f *fact) bool { return f.kind == factUnevaluated })
}

// build matches the arrays.
func (r *arrayRules) build(notation notation) Node {
	closing := r.Space(r.Text("]", back))
	items := Never
	if r.unique != nil && r.count.hasRoom(1) {
		items = r.uniqueItems(notation, closing)
	}
	if items == Never {
		items = r.items(notation, closing)
	}
	items = r.Space(items)
	if r.count.least == 0 {
		items = r.or(items, r.Text("]", back))
	}
	return r.Text("[", items)
}

// items matches one or more items.
func (r *arrayRules) items(notation notation, closing Node) Node {
	if r.contains != nil {
		if r.countStates() <= maxCases*4 && len(r.contains) <= len(tally{}) {
			return r.countedItems(notation, closing)
		}
		for _, f := range r.contains {
			r.gap(f.value, reasonTooMany)
		}
	}
	// From the last position to the first: what may follow from the item at that position on.
	rest := r.alikeItems(r.leading, notation, closing)
	for i := r.leading - 1; i >= 0 && !r.hasFailed(); i-- {
		if r.count.hasRoom(i) {
			rest = r.value(r.item(i), notation, r.afterItem(i, rest, closing))
		}
	}
	return rest
}

func (r *arrayRules) afterItem(index int, more, closing Node) Node {
	if index+1 < r.count.least {
		closing = Never
	}
	if more == Never {
		return closing
	}
	return r.or(r.Comma(more), closing)
}

// alikeItems matches the items from an index on, which is not below leading.
func (r *arrayRules) alikeItems(index int, notation notation, closing Node) Node {
	if !r.count.hasRoom(index) {
		return Never
	}
	item := func(next Node) Node { return r.value(r.item(index), notation, next) }
	return r.List(max(1, r.count.least-index), max(r.count.most-index, Unbounded), item, r.Comma, closing)
}

// tally has, for each rule of contains, how many items have matched it.
type tally [4]int

// lastPosition is the index from which countedItems need not tell positions apart.
func (r *arrayRules) lastPosition() int { return max(r.leading, r.count.least, r.count.most) }

func (r *arrayRules) countStates() int {
	states := r.lastPosition() + 1
	for _, f := range r.contains {
		states = min(states, 1<<30) * (max(f.least, f.most) + 1)
	}
	return states
}

// countedItems is items with a node for each position and tally.
func (r *arrayRules) countedItems(notation notation, closing Node) Node {
	type state struct {
		index int
		tally tally
	}
	nodes := map[state]Node{}
	var from func(at state) Node
	from = func(at state) Node {
		if known, ok := nodes[at]; ok || !r.count.hasRoom(at.index) || r.hasFailed() {
			return known
		}
		here := r.Either()
		nodes[at] = here
	subsets:
		for matched := range 1 << len(r.contains) {
			terms, then, end := r.item(at.index), state{min(at.index+1, r.lastPosition()), at.tally}, closing
			for i, f := range r.contains {
				isCounted := at.index >= f.index && (f.most != Unbounded || at.tally[i] < f.least)
				switch isMatched := matched>>i&1 != 0; {
				case isMatched && (!isCounted || !f.hasRoom(at.tally[i])):
					continue subsets
				case isMatched:
					terms = append(terms, f.term)
					then.tally[i]++
				case isCounted && f.most != Unbounded:
					terms = append(terms, f.negated())
				}
				if then.tally[i] < f.least {
					end = Never
				}
			}
			if !r.contradict(terms) {
				r.addChoice(here, r.value(terms, notation, r.afterItem(at.index, from(then), end)))
			}
		}
		return here
	}
	return from(state{})
}

// uniqueItems matches one or more distinct items. It returns Never, and names the gap, unless all values can be listed.
func (r *arrayRules) uniqueItems(notation notation, closing Node) Node {
	texts, isListed := r.listItems(notation)
	if !isListed {
		if !r.areDistinctLiterals() {
			r.gap(r.unique, "the items are not from one list of scalars, such as an enum")
		}
		return Never
	}
	if len(texts) < max(r.count.least, 1) {
		return r.Either() // which matches nothing
	}
	used, after := r.newMarks(len(texts)), r.Either()
	item := r.byPrefix(texts, used, func(i int) Node { return r.mark(used, i, after) })
	r.addChoice(after, r.ifMarked(used, r.count.least, Unbounded, closing))
	r.addChoice(after, r.ifMarked(used, 0, r.count.and(span{0, len(texts)}).most-1, r.Comma(item)))
	return r.openMarks(item)
}

// areDistinctLiterals reports whether the array is a literal of scalars, none of which is repeated.
func (r *arrayRules) areDistinctLiterals() bool {
	i := slices.IndexFunc(r.facts, func(f *fact) bool { return f.kind == factLiteral })
	if i < 0 {
		return false
	}
	seen := map[string]bool{}
	for _, item := range r.facts[i].all {
		if item.is("[{") || seen[item.canonical()] {
			return false
		}
		seen[item.canonical()] = true
	}
	return true
}

// listItems returns all that an item can be, sorted and with one spelling for each value.
func (r *arrayRules) listItems(notation notation) (texts []string, isListed bool) {
	if r.leading > 0 || r.contains != nil {
		return nil, false
	}
	for _, s := range r.shapesOf(r.item(0)) {
		if integers, ok := r.listIntegers(s); ok {
			texts, s = append(texts, integers...), s.only(^typeInteger)
		}
		listed, isAll := r.constants(s, notation)
		if !isAll {
			return nil, false
		}
		r.reportGaps(s)
		texts = append(texts, listed...)
	}
	seen := map[string]bool{} // a number may have several spellings
	texts = slices.DeleteFunc(texts, func(text string) bool {
		if v := (&value{source: []byte(text)}); v.is(startsNumber) {
			text = v.canonical()
		}
		isSeen := seen[text]
		seen[text] = true
		return isSeen
	})
	slices.Sort(texts)
	return texts, true
}

// listIntegers returns the integers of a shape that has a short range of them, such as the days of a month.
func (c *compiler) listIntegers(s shape) (texts []string, ok bool) {
	const maxListed = 64
	r := c.scalarsOf(s.types, c.factsOf(s))
	if s.types&typeNumber != typeInteger || r.enums != nil || r.numbers.lower == nil || r.numbers.upper == nil {
		return nil, false
	}
	low, lowErr := strconv.ParseInt(string(r.numbers.lower[0].value), 10, 32)
	high, highErr := strconv.ParseInt(string(r.numbers.upper[0].value), 10, 32)
	if lowErr != nil || highErr != nil || high-low > maxListed {
		return nil, false
	}
	for n := low; n <= high; n++ {
		text := strconv.FormatInt(n, 10)
		isKept, left := c.numberSatisfies(r.numbers, json.Number(text))
		r.report(left)
		if isKept {
			texts = append(texts, text)
		}
	}
	return texts, true
}
