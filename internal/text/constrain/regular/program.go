package regular

import "slices"

// address is the index of an instruction. It stands for the condition that the rest of the text matches from there.
type address int32

// The instructions that every program has.
const (
	fails address = iota
	matches
)

// instruction is a step of Thompson's construction.
type instruction struct {
	op        operator
	isNegated bool
	isBehind  bool // it takes a character before the place that a lookbehind asks about
	// other is the second way of an opChoice, the body of an opAhead, or the index in program.behinds of an opBehind.
	next, other address
	set         Set
	visited     int32 // the last walk that met it
}

const instructionBytes = 64

// program is one or more patterns with their counts written out.
type program struct {
	budget       *Budget
	instructions []instruction
	// behinds start the searches for the bodies of lookbehinds, which run beside the patterns.
	behinds       []address
	behindIndices map[*expression]address
	lastWalk      int32
}

func newProgram(budget *Budget) *program {
	return &program{
		budget: budget, instructions: []instruction{fails: {op: opCharacter}, matches: {op: opMatch}},
		behindIndices: map[*expression]address{},
	}
}

func (p *program) add(i instruction) address {
	if !p.budget.spend(1, instructionBytes) {
		return fails
	}
	p.instructions = append(p.instructions, i)
	return address(len(p.instructions) - 1)
}

func (p *program) either(one, other address) address {
	if other == fails {
		return one
	}
	return p.add(instruction{op: opChoice, next: one, other: other})
}

// search compiles a pattern that may match anywhere.
func (p *program) search(e *expression) address {
	if parts := e.appendFlat(nil); len(parts) == 0 || parts[0].op != opStart {
		e = sequence(anything(), e)
	}
	return p.compile(e, false, matches)
}

func (p *program) compile(e *expression, isBehind bool, next address) address {
	if !p.budget.spend(1, 0) {
		return fails
	}
	switch e.op {
	case opSequence:
		for _, part := range slices.Backward(e.parts) {
			next = p.compile(part, isBehind, next)
		}
		return next
	case opChoice:
		all := fails
		for _, part := range e.parts {
			all = p.either(p.compile(part, isBehind, next), all)
		}
		return all
	case opRepeat:
		return p.repeat(e, isBehind, next)
	case opAhead:
		return p.add(instruction{op: opAhead, isNegated: e.isNegated, next: next, other: p.compile(e.parts[0], false, matches)})
	case opBehind:
		return p.add(instruction{op: opBehind, isNegated: e.isNegated, next: next, other: p.behind(e.parts[0])})
	}
	return p.add(instruction{op: e.op, set: e.set, isBehind: isBehind, next: next})
}

func (p *program) repeat(e *expression, isBehind bool, next address) address {
	at, copies := next, e.least
	if e.most == Unbounded {
		loop := p.add(instruction{op: opChoice, other: next})
		body := p.compile(e.parts[0], isBehind, loop)
		p.instructions[loop].next, at = body, loop
		if copies > 0 {
			at, copies = body, copies-1
		}
	}
	for i := e.least; i < e.most && p.budget.holds(); i++ {
		at = p.either(p.compile(e.parts[0], isBehind, at), next)
	}
	for ; copies > 0 && p.budget.holds(); copies-- {
		at = p.compile(e.parts[0], isBehind, at)
	}
	return at
}

// behind returns the index of the search for a lookbehind's body.
func (p *program) behind(body *expression) address {
	index, ok := p.behindIndices[body]
	if !ok {
		start := p.compile(sequence(anything(), body), true, p.add(instruction{op: opHere}))
		index = address(len(p.behinds))
		p.behinds, p.behindIndices[body] = append(p.behinds, start), index
	}
	return index
}

// oneOf compiles texts that must match as a whole, and shares their common starts. They are sorted and distinct.
func (p *program) oneOf(texts [][]rune) address {
	end := p.compile(textEnd(), false, matches)
	type branch struct {
		from  address // whose next leads to the rest of the texts
		texts [][]rune
		depth int
	}
	root := p.add(instruction{op: opChoice})
	for pending := []branch{{root, texts, 0}}; len(pending) > 0 && p.budget.holds(); {
		b, all := pending[len(pending)-1], fails
		pending = pending[:len(pending)-1]
		if len(b.texts[0]) == b.depth {
			all, b.texts = end, b.texts[1:]
		}
		for len(b.texts) > 0 {
			r, count := b.texts[0][b.depth], 1
			for count < len(b.texts) && b.texts[count][b.depth] == r {
				count++
			}
			taken := p.add(instruction{op: opCharacter, set: Range(r, r)})
			pending, b.texts = append(pending, branch{taken, b.texts[:count], b.depth + 1}), b.texts[count:]
			all = p.either(taken, all)
		}
		p.instructions[b.from].next = all
	}
	return root
}

// appendSets appends the sets that the next character is tested against from an address. It passes over the
// instructions that this walk has met before.
func (p *program) appendSets(sets []Set, from address) []Set {
	for pending := []address{from}; len(pending) > 0; {
		i := &p.instructions[pending[len(pending)-1]]
		pending = pending[:len(pending)-1]
		if i.visited == p.lastWalk {
			continue
		}
		i.visited = p.lastWalk
		p.budget.spend(1, 0)
		switch i.op {
		case opCharacter:
			sets = append(sets, i.set)
		case opChoice, opAhead:
			pending = append(pending, i.next, i.other)
		case opStart, opBehind:
			pending = append(pending, i.next)
		}
	}
	return sets
}
