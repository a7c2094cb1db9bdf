package outputs

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
)

// pieceCallBytes bounds the fragments and whole calls in a piece that has other output too. callCostBytes is charged for each of
// them beside its arguments.
const pieceCallBytes, callCostBytes = 64 << 10, 128

// callsThatFit returns how much of o's calls goes into its next piece: whole fragments, bytes of the next one, and whole calls.
func callsThatFit(o *client.Output) (fragments, arguments, calls int) {
	room := pieceCallBytes
	for i, fragment := range o.ToolCallDeltas {
		fitting := wholeCharacters(fragment.Arguments)
		room -= callCostBytes + len(fragment.ID) + len(fragment.Name) + fitting
		switch {
		case room < 0 && i > 0:
			return i, 0, 0
		case fitting < len(fragment.Arguments):
			return i, fitting, 0
		}
	}
	for _, call := range o.ToolCalls {
		room -= callCostBytes + len(call.ID) + len(call.Function.Name) + len(call.Function.Arguments)
		if room < 0 {
			break
		}
		calls++
	}
	return len(o.ToolCallDeltas), 0, calls
}

// cutFragments divides fragments after some whole ones and some bytes of the next.
func cutFragments(fragments []client.ToolCallDelta, whole, arguments int) (head, tail []client.ToolCallDelta) {
	if arguments == 0 {
		return cutSlice(fragments, whole)
	}
	head, tail = slices.Clone(fragments[:whole+1]), slices.Clone(fragments[whole:])
	head[whole].Arguments = head[whole].Arguments[:arguments]
	tail[0] = client.ToolCallDelta{Index: tail[0].Index, Arguments: tail[0].Arguments[arguments:]}
	return head, tail
}

// consumeFragments is consumeSlice for fragments, which another attempt may cut in other places.
func consumeFragments(expected *[]client.ToolCallDelta, piece []client.ToolCallDelta, differs *bool) []client.ToolCallDelta {
	for ; len(piece) > 0 && len(*expected) > 0; piece = piece[1:] {
		want, got := &(*expected)[0], piece[0]
		if got == (client.ToolCallDelta{Index: got.Index}) {
			continue
		}
		shared := min(len(want.Arguments), len(got.Arguments))
		goesBeyond := shared < len(got.Arguments)
		if got.Index != want.Index || got.ID != want.ID || got.Name != want.Name ||
			got.Arguments[:shared] != want.Arguments[:shared] || goesBeyond && len(*expected) > 1 {
			*expected, *differs = nil, true
			break
		}
		*want = client.ToolCallDelta{Index: want.Index, Arguments: want.Arguments[shared:]}
		if want.Arguments == "" {
			*expected = (*expected)[1:]
		}
		if goesBeyond {
			return append([]client.ToolCallDelta{{Index: got.Index, Arguments: got.Arguments[shared:]}}, piece[1:]...)
		}
	}
	return piece
}

func (b *Builder) appendFragments(fragments []client.ToolCallDelta) {
	o := &b.joined
	for _, fragment := range fragments {
		if n := len(o.ToolCallDeltas); n == 0 || o.ToolCallDeltas[n-1].Index != fragment.Index {
			o.ToolCallDeltas = append(o.ToolCallDeltas, fragment)
			b.arguments.Reset()
		}
		b.arguments.WriteString(fragment.Arguments)
		o.ToolCallDeltas[len(o.ToolCallDeltas)-1].Arguments = b.arguments.String()
	}
}

// partialCall returns the call of which a joined output has only fragments, or nil.
func partialCall(o *client.Output) *client.ToolCall {
	n := len(o.ToolCallDeltas)
	if n == 0 || o.ToolCallDeltas[n-1].Index < len(o.ToolCalls) {
		return nil
	}
	last := o.ToolCallDeltas[n-1]
	return &client.ToolCall{ID: last.ID, Type: "function", Function: client.FunctionCall{Name: last.Name, Arguments: last.Arguments}}
}

// FragmentsAgree checks the piece that was last added to a joined output. Its fragments must be in order, and each of its whole
// calls must begin as that call's fragments did.
func FragmentsAgree(joined, piece *client.Output) bool {
	fragments, earlierCalls := joined.ToolCallDeltas, len(joined.ToolCalls)-len(piece.ToolCalls)
	if slices.ContainsFunc(piece.ToolCallDeltas, func(f client.ToolCallDelta) bool { return f.Index < earlierCalls }) {
		return false
	}
	for i := max(1, len(fragments)-len(piece.ToolCallDeltas)); i < len(fragments); i++ {
		if fragments[i].Index < fragments[i-1].Index {
			return false
		}
	}
	for i, call := range piece.ToolCalls {
		at, found := slices.BinarySearchFunc(fragments, earlierCalls+i, func(f client.ToolCallDelta, index int) int { return f.Index - index })
		if !found {
			continue
		}
		if f := fragments[at]; f.ID != call.ID || f.Name != call.Function.Name || !strings.HasPrefix(call.Function.Arguments, f.Arguments) {
			return false
		}
	}
	return true
}
