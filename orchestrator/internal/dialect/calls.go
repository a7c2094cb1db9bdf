package dialect

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/client"
)

// Calls turns the tool calls of one streamed answer into fragments. A call may come in fragments and then whole, or,
// as from a custom stage, only whole.
type Calls struct {
	sentBytes []int // of the arguments of each call that has begun
	whole     int   // how many calls have come whole
}

// Fragments returns what is new in a delta, in the order of the calls.
func (c *Calls) Fragments(d *client.Delta) (fragments []client.ToolCallDelta) {
	add := func(fragment client.ToolCallDelta) {
		if fragment.Index < 0 || fragment.Index > len(c.sentBytes) { // its call is sent when it is whole
			return
		}
		if fragment.Index == len(c.sentBytes) {
			c.sentBytes = append(c.sentBytes, 0)
		}
		c.sentBytes[fragment.Index] += len(fragment.Arguments)
		fragments = append(fragments, fragment)
	}
	for _, fragment := range d.ToolCallDeltas {
		add(fragment)
	}
	for _, call := range d.ToolCalls {
		arguments := call.Function.Arguments
		if c.whole == len(c.sentBytes) {
			add(client.ToolCallDelta{Index: c.whole, ID: call.ID, Name: call.Function.Name, Arguments: arguments})
		} else if sent := c.sentBytes[c.whole]; sent < len(arguments) {
			add(client.ToolCallDelta{Index: c.whole, Arguments: arguments[sent:]})
		}
		c.whole++
	}
	slices.SortStableFunc(fragments, func(a, b client.ToolCallDelta) int { return cmp.Compare(a.Index, b.Index) })
	return fragments
}
