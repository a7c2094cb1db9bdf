package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// Refusal says why a checkpoint that could be read cannot be converted.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// Peek opens the GGUF file that [Resolve] would give, but fetches no weights and converts none. If that
// file is not there yet, the result is not local and has only its header, for use as long as ctx lasts.
// If a part of the model is present, Peek opens that, and needs no network.
func Peek(ctx context.Context, model string, options Options) (file *gguf.File, missing Missing, err error) {
	r := newResolver(options)
	if file, missing := peekAtPart(ctx, model, r.Options); file != nil {
		return file, missing, nil
	}
	found, err := r.locate(ctx, model)
	if err != nil {
		return nil, missing, err
	}
	if found.revision != nil && !exists(found.converted) {
		names, err := r.withProjector(ctx, found)
		if err != nil {
			return nil, missing, err
		}
		missing = r.missing(found, found.weights, names)
	}
	file, err = r.peek(ctx, found)
	return file, missing, err
}

// peekAtPart returns nil unless the model is a pinned revision, of which the header and the fingerprint are present.
func peekAtPart(ctx context.Context, model string, options Options) (*gguf.File, Missing) {
	offline := *options.Hub
	offline.Offline = true
	options.Hub, options.Log = &offline, nil
	r := newResolver(options)
	r.isPart = true
	l, err := r.locate(ctx, model)
	if err != nil || l.revision == nil || r.isWhole(l) {
		return nil, Missing{}
	}
	names, partials := l.weights, shardPartials(r.Hub, l.revision, l.weights)
	if l.gguf == "" {
		names, _ = shardNames(l.dir) // without the settings, nothing is counted
		partials = map[string]string{l.converted: l.converted + checksum.PartialSuffix}
	}
	file, err := openStoredPart(cmp.Or(l.gguf, l.converted), partials)()
	if err != nil {
		return nil, Missing{}
	}
	if !file.Has(file.Samples()) {
		file.Close()
		return nil, Missing{}
	}
	return file, r.missing(l, names, names)
}

func (r *resolver) peek(ctx context.Context, l location) (*gguf.File, error) {
	switch {
	case l.gguf != "" && (l.revision == nil || allExist(r.Hub.Dir(l.revision), l.weights)):
		return gguf.Open(l.gguf)
	case l.gguf != "":
		prefix := l.revision.Repo + "/"
		return gguf.OpenWith(func(path string) (io.ReaderAt, int64, error) {
			return r.Hub.Peek(ctx, l.revision, strings.TrimPrefix(path, prefix))
		}, prefix+l.weights[0])
	case exists(l.converted):
		return gguf.Open(l.converted)
	}
	if err := r.verifySettings(ctx, l.dir); err != nil {
		return nil, fmt.Errorf("%s: %w", l.dir, err)
	}
	open := openIn(l.dir)
	if l.revision != nil {
		open = func(name string) (io.ReaderAt, int64, error) { return r.Hub.Peek(ctx, l.revision, name) }
	}
	c, err := r.prepare(l.source, open)
	if err != nil {
		err = fmt.Errorf("%s: %w", l.name, err)
		if !errors.Is(err, hub.ErrFetch) && !errors.Is(err, checksum.ErrDamaged) {
			err = Refusal{err}
		}
		return nil, err
	}
	c.weights.close()
	var header bytes.Buffer
	out, err := gguf.NewWriter(&header, c.header)
	if err != nil {
		return nil, err
	}
	open = func(string) (io.ReaderAt, int64, error) { return bytes.NewReader(header.Bytes()), out.Bytes(), nil }
	return gguf.OpenWith(open, l.name)
}
