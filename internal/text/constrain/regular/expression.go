package regular

type operator uint8

const (
	opSequence operator = iota // of parts; the empty one matches the empty text
	opChoice                   // among parts
	opCharacter
	opRepeat
	opStart
	opAhead
	opBehind
	opHere  // only in a program: the end of a lookbehind
	opMatch // only in a program: any text may follow
)

// expression is a parsed pattern. Groups leave no trace, since nothing refers back to them.
type expression struct {
	op          operator
	isNegated   bool // of opAhead and opBehind
	least, most int32
	set         Set
	parts       []*expression
}

const expressionBytes = 80

func sequence(parts ...*expression) *expression { return &expression{op: opSequence, parts: parts} }
func choice(parts ...*expression) *expression   { return &expression{op: opChoice, parts: parts} }
func character(set Set) *expression             { return &expression{op: opCharacter, set: set} }

func repeat(e *expression, least, most int) *expression {
	return &expression{op: opRepeat, least: int32(least), most: int32(most), parts: []*expression{e}}
}

func look(direction operator, isNegated bool, e *expression) *expression {
	return &expression{op: direction, isNegated: isNegated, parts: []*expression{e}}
}

func textStart() *expression { return &expression{op: opStart} }
func textEnd() *expression   { return look(opAhead, true, character(Any)) }
func anything() *expression  { return repeat(character(Any), 0, Unbounded) }

func (e *expression) isTextEnd() bool {
	return e.op == opAhead && e.isNegated && e.parts[0].op == opCharacter && e.parts[0].set == Any
}

func wordBoundary(isNegated bool) *expression {
	letter := character(setOf(word))
	return choice(sequence(look(opBehind, false, letter), look(opAhead, !isNegated, letter)),
		sequence(look(opBehind, true, letter), look(opAhead, isNegated, letter)))
}

// appendFlat appends the parts of a sequence, and those of the sequences within it.
func (e *expression) appendFlat(parts []*expression) []*expression {
	if e.op != opSequence {
		return append(parts, e)
	}
	for _, part := range e.parts {
		parts = part.appendFlat(parts)
	}
	return parts
}

// takeLengths finds the counts that only limit the length of the text, as in ^.{1,9999}$ and ^(?=.{1,253}$). It removes
// them, and passes them to limit. A count takes a state for each round, and a length takes none.
func (e *expression) takeLengths(isAtStart bool, limit func(least, most int)) {
	parts := e.appendFlat(nil)
	for i, part := range parts {
		switch {
		case part.op == opStart:
			isAtStart = true
		case part.op == opAhead && !part.isNegated:
			// Without an anchor before it, a lookahead's own anchor still puts it at the start.
			part.parts[0].takeLengths(isAtStart, limit)
		case part.op == opAhead || part.op == opBehind:
		case isAtStart && part.op == opRepeat && part.parts[0].op == opCharacter && i+1 < len(parts) && parts[i+1].isTextEnd():
			limit(int(part.least), int(part.most))
			part.least, part.most = 0, Unbounded
			return
		default:
			return
		}
	}
}
