package chat

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/tokenizer"
)

// The limits of one rendering. The library has none, so compile makes the template report to a meter.
const (
	maxMacroDepth = 4 * maxDepth // a template may take several macros to a level of JSON

	// No text, the prompt included, may be longer than baseBytes and bytesPerByte for each byte of input.
	baseBytes, bytesPerByte = 4 << 20, 4
	// valueBytes is what a JSON value counts for in the input, besides its text.
	valueBytes = 64

	// A step is a turn of a loop or a call of a macro. Some published templates look at every message for each message, so
	// a longer context, which holds more of them, allows more steps.
	baseSteps, stepsPerToken, inputBytesPerStep = 1 << 18, 32, 4
	// Work is counted in bytes of text handled. These are what other things count for.
	stepWork, itemWork = 1024, 32
)

// ErrTooLarge says that rendering passed a limit of bytes or steps.
var ErrTooLarge = errors.New("the limit for a conversation of this size")

type function = func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error)

// meter keeps one rendering's time and memory in proportion to its input.
type meter struct {
	maxBytes       int // of any text
	maxPromptBytes int // a longer prompt has too many tokens
	work           int
	maxWork        int

	printed int       // bytes in the prompt and in the macros that are running
	macros  []int     // what printed was when each began
	factors []float64 // the bytes on the left side of each product that is being computed
}

func newMeter(inputBytes, maxTokens int, tok *tokenizer.Tokenizer) *meter {
	const longestContext = 1 << 21 // stands in for no limit
	return &meter{
		maxBytes:       baseBytes + bytesPerByte*inputBytes,
		maxPromptBytes: tok.MaxBytes(maxTokens),
		maxWork:        stepWork * (baseSteps + stepsPerToken*min(maxTokens, longestContext) + inputBytes/inputBytesPerStep),
	}
}

// allow fails if a text or a list of this size is over the limit.
func (m *meter) allow(bytes float64) error {
	if bytes <= float64(m.maxBytes) {
		return nil
	}
	return fmt.Errorf("it makes more than %d bytes, which is %w", m.maxBytes, ErrTooLarge)
}

func (m *meter) spend(work int) error {
	m.work += work
	if m.work > m.maxWork {
		return fmt.Errorf("it takes more than %d steps, which is %w", m.maxWork/stepWork, ErrTooLarge)
	}
	return nil
}

// step is called at the start of each turn of a loop.
func (m *meter) step([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	return jinja.Undefined(), m.spend(stepWork)
}

// measure is a filter that counts its value and returns it. It goes after what may copy a value, and before what may read it.
func (m *meter) measure(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	bytes := size(args[0])
	return args[0], cmp.Or(m.allow(float64(bytes)), m.spend(bytes))
}

// size is the bytes of a value, without those of its items.
func size(value jinja.Value) int {
	switch {
	case value.IsString():
		return len(value.AsString())
	case value.IsList():
		return itemWork * value.AsList().Len()
	case value.IsDict():
		return itemWork * value.AsDict().Len()
	}
	return 0
}

// print is the filter of all that a template prints.
func (m *meter) print(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	text, err := m.toString(args, kwargs)
	if err != nil {
		return text, err
	}
	m.printed += len(text.AsString())
	if m.printed > m.maxPromptBytes {
		return text, tokenizer.ErrTooLong
	}
	return text, cmp.Or(m.allow(float64(m.printed)), m.spend(len(text.AsString())))
}

// enter is called at the start of a macro, with its arguments. A stack overflow would end the process, and Hermes' templates
// recurse without end on a parameter that may be null.
func (m *meter) enter(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	for _, argument := range args {
		if err := m.allow(float64(size(argument))); err != nil {
			return jinja.Undefined(), err
		}
	}
	if len(m.macros) == maxMacroDepth {
		return jinja.Undefined(), fmt.Errorf("its macros call each other more than %d deep", maxMacroDepth)
	}
	m.macros = append(m.macros, m.printed)
	return jinja.Undefined(), m.spend(stepWork)
}

// leave is called at the end of a macro, whose text counts again if its caller prints it.
func (m *meter) leave([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	last := len(m.macros) - 1
	m.printed, m.macros = m.macros[last], m.macros[:last]
	return jinja.Undefined(), nil
}

// makeRange is Python's range.
func (m *meter) makeRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) == 1 {
		args = []jinja.Value{jinja.NewInt(0), args[0]}
	}
	if len(args) == 2 {
		args = []jinja.Value{args[0], args[1], jinja.NewInt(1)}
	}
	if len(args) != 3 || number(args[2]) == 0 {
		return jinja.Undefined(), errors.New("range takes one to three numbers, and no step of 0")
	}
	start, stop, stride := number(args[0]), number(args[1]), number(args[2])
	count := max(0, math.Ceil((stop-start)/stride))
	if err := m.allow(count * itemWork); err != nil {
		return jinja.Undefined(), err
	}
	items := make([]jinja.Value, int(count))
	for i := range items {
		items[i] = jinja.NewInt(int64(start) + int64(i)*int64(stride))
	}
	return jinja.NewList(items), m.spend(itemWork * len(items))
}

// leftFactor and rightFactor are filters on the two sides of a product, which refuse to repeat a text too often.
func (m *meter) leftFactor(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	bytes := 0
	if args[0].IsString() {
		bytes = len(args[0].AsString())
	}
	m.factors = append(m.factors, float64(bytes))
	return args[0], nil
}

// rightFactor gets a second argument if another factor follows.
func (m *meter) rightFactor(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	last := len(m.factors) - 1
	var err error
	if m.factors[last] > 0 {
		m.factors[last] *= number(args[0])
		err = m.allow(m.factors[last])
	}
	if len(args) == 1 {
		m.factors = m.factors[:last]
	}
	return args[0], err
}

// number is the whole part of a number, and 0 for anything else.
func number(value jinja.Value) float64 {
	switch {
	case value.IsInt():
		return float64(value.AsInt())
	case value.IsFloat():
		return math.Trunc(value.AsFloat())
	}
	return 0
}
