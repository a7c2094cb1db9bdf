package split

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const testLayers = 6

func part(name string, first, last int, changes ...func(*protocol.PartStatus)) *protocol.PartStatus {
	p := &protocol.PartStatus{
		Member:  protocol.Member{Version: protocol.Version, Replica: name, Host: "here"},
		Weights: protocol.Weights{Model: "tiny", Fingerprint: "f1", Numerics: "cpu"},
		Release: "v1", First: first, End: last + 1, Layers: testLayers,
	}
	for _, change := range changes {
		change(p)
	}
	return p
}

func far(p *protocol.PartStatus)        { p.Host = "far" }
func otherISA(p *protocol.PartStatus)   { p.Numerics = "cuda" }
func otherModel(p *protocol.PartStatus) { p.Model, p.Fingerprint = "large", "f2" }
func taken(p *protocol.PartStatus)      { p.Membership = protocol.Membership{Ring: "another", Joined: true} }

func TestWhichFollowersALeaderPrefers(t *testing.T) {
	for name, test := range map[string]struct {
		among []*protocol.PartStatus
		want  string
	}{
		"fewer hops":                {[]*protocol.PartStatus{part("b", 2, 3), part("c", 4, 5), part("d", 2, 5)}, "d"},
		"its own host before fewer": {[]*protocol.PartStatus{part("b", 2, 5, far), part("c", 2, 3), part("d", 4, 5)}, "cd"},
		"its instruction set above all": {[]*protocol.PartStatus{part("b", 2, 5, otherISA), part("c", 2, 3, far),
			part("d", 4, 5, far)}, "cd"},
		"any that there is": {[]*protocol.PartStatus{part("b", 2, 5, otherISA, far)}, "b"},
		"no dead end":       {[]*protocol.PartStatus{part("b", 2, 4), part("c", 2, 3, far), part("d", 4, 5)}, "cd"},
	} {
		run, _ := continuation(part("a", 0, 1), testLayers, test.among)
		got := ""
		for _, p := range run {
			got += p.Replica
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestWhyAPartIsAlone(t *testing.T) {
	for _, test := range []struct {
		parts []*protocol.PartStatus // the first is asked
		want  string
	}{
		{[]*protocol.PartStatus{part("a", 0, 2)}, "layers 3-5 have no worker"},
		{[]*protocol.PartStatus{part("b", 3, 5)}, "layers 0-2 have no worker"},
		{[]*protocol.PartStatus{part("a", 0, 1), part("b", 4, 5)}, "layers 2-3 have no worker"},
		{[]*protocol.PartStatus{part("a", 0, 2), part("b", 3, 5, func(p *protocol.PartStatus) { p.Draining = true })},
			"layers 3-5 have no worker"},
		{
			[]*protocol.PartStatus{part("a", 0, 2), part("b", 3, 5, otherModel)},
			"layers 3-5 have no worker: b, with layers 3-5, has another model, large (f2), not tiny (f1)",
		},
		{[]*protocol.PartStatus{part("a", 0, 2), part("b", 3, 5, func(p *protocol.PartStatus) { p.Release = "v2" })},
			`b, with layers 3-5, runs release "v2", not "v1"`},
		{[]*protocol.PartStatus{part("a", 0, 2), part("b", 3, 5, func(p *protocol.PartStatus) { p.Version = 0 })},
			"speaks wire version 0"},
		{[]*protocol.PartStatus{part("b", 3, 5), part("a", 0, 3)}, "layers 0-3 of a overlap layers 3-5 of b"},
		{[]*protocol.PartStatus{part("c", 4, 5), part("a", 0, 2, taken), part("b", 3, 5, taken)},
			"layers 3-5 of b overlap layers 4-5 of c"},
		{[]*protocol.PartStatus{part("c", 3, 5), part("a", 0, 2, taken), part("b", 3, 5, taken)}, protocol.PartSpare},
		{[]*protocol.PartStatus{part("a", 0, 2), part("b", 3, 5)}, protocol.PartJoining},
	} {
		if got := stateOutsideRing(test.parts[0], test.parts[1:]); !strings.Contains(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

// A part is told to wait exactly if some choice of the others holds every other layer once.
func TestAPartHasAPlaceOrAReason(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		parts := make([]*protocol.PartStatus, rapid.IntRange(1, 7).Draw(t, "parts"))
		for i := range parts {
			first := rapid.IntRange(0, testLayers-1).Draw(t, "first")
			parts[i] = part(fmt.Sprint(i), first, rapid.IntRange(first, testLayers-1).Draw(t, "last"))
		}
		isExact := func(chosen []*protocol.PartStatus) bool {
			holders := make([]int, testLayers)
			for _, p := range chosen {
				for layer := p.First; layer < p.End; layer++ {
					holders[layer]++
				}
			}
			return slices.Min(holders) == 1 && slices.Max(holders) == 1
		}
		fits := false
		for choice := 1; choice < 1<<len(parts); choice += 2 {
			var chosen []*protocol.PartStatus
			for i, p := range parts {
				if choice>>i&1 == 1 {
					chosen = append(chosen, p)
				}
			}
			fits = fits || isExact(chosen)
		}
		if state := stateOutsideRing(parts[0], parts[1:]); (state == protocol.PartJoining) != fits {
			t.Fatalf("the state is %q, and a place exists: %v", state, fits)
		}
		if run, found := continuation(parts[0], testLayers, parts[1:]); parts[0].Leads() &&
			(found != fits || found && !isExact(append(run, parts[0]))) {
			t.Fatalf("found: %v, with %d followers", found, len(run))
		}
	})
}
