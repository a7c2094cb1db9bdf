package node

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/internal/peercache"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/prefill"
)

// prefixes returns what the worker with some of a model's stages shares with its peers. It is nil unless one of them has KV.
func (l *language) prefixes(specs []stages.Spec) *peercache.Member {
	i := slices.IndexFunc(specs, func(spec stages.Spec) bool { return needsEngine(spec.Name) })
	if i < 0 {
		return nil
	}
	return &peercache.Member{
		Kind:     fmt.Sprintf("%q %q %q", release.Name(), specs[i].Fingerprint, specs[i].Numerics),
		Inherits: slices.Contains(l.stages, prefill.Name),
		Cache: func() peercache.Cache {
			if e := l.borrower.engine.Load(); e != nil {
				return e
			}
			return nil
		},
	}
}
