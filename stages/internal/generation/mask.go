package generation

import (
	"context"

	"github.com/sluice/sluice/internal/text/constrain"
)

// Grammar returns nil for a free answer.
func (a *Answer) Grammar() *constrain.Grammar {
	if a.matcher == nil {
		return nil
	}
	return a.matcher.Grammar()
}

// IsMaskReady reports whether the next Sample is quick enough for the engine's loop. If not, PrepareMask comes first.
func (a *Answer) IsMaskReady() bool { return a.matcher == nil || a.matcher.IsReady() }

// PrepareMask works out which tokens may come next. That may take long, so it must not run on the engine's loop.
func (a *Answer) PrepareMask(ctx context.Context) error {
	if a.matcher == nil {
		return nil
	}
	return a.matcher.Prepare(ctx)
}
