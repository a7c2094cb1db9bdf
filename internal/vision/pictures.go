package vision

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/picture"
)

// Picture is one of a job's images, as far as its header tells.
type Picture struct {
	picture.Header
	Layout picture.Layout

	file  []byte
	label string // for errors
}

// Pictures judges a job's images without decoding them, and lists them in the order of its messages.
func (m *Model) Pictures(job *client.Job) (pictures []*Picture, _ error) {
	for i := range job.Messages {
		for _, image := range job.Messages[i].Images {
			p := &Picture{file: image.Data, label: fmt.Sprintf("image %d", len(pictures)+1)}
			var err error
			if p.Header, err = picture.ReadHeader(p.file); err == nil {
				p.Layout, err = m.Processor.Layout(p.Width, p.Height)
			}
			if err != nil {
				return nil, p.invalid(err)
			}
			pictures = append(pictures, p)
		}
	}
	return pictures, nil
}

func (p *Picture) invalid(cause error) error {
	return client.ErrInvalidJob.Withf("%s: %v", p.label, cause)
}

// CheckRoom refuses a picture that this process cannot encode.
func (m *Model) CheckRoom(p *Picture) error {
	tile := p.Layout.Tiles[0] // all have one size
	if err := m.encoder.Check(tile.Width, tile.Height); err != nil {
		return p.invalid(err)
	}
	neededBytes, limitBytes := p.DecodeBytes+p.Layout.RenderBytes()+4*int64(tile.Rows*m.encoder.Dimensions()), m.pixelBytes
	if neededBytes <= limitBytes {
		neededBytes, limitBytes = m.encoder.ScratchBytes(tile.Width*tile.Height), m.scratchBytes
	}
	if neededBytes > limitBytes {
		return p.invalid(fmt.Errorf("%w: its %d by %d pixels take %s, and this worker has %s for that; scale it down, or raise --memory",
			picture.ErrTooLarge, p.Width, p.Height, memory.FormatSize(neededBytes), memory.FormatSize(limitBytes)))
	}
	return nil
}

// Rows encodes one tile of a picture that has passed CheckRoom. busy is the time that it took without its waits for other work.
func (m *Model) Rows(ctx context.Context, p *Picture, tile int) (rows []float32, busy time.Duration, err error) {
	select {
	case m.busy <- struct{}{}:
	case <-ctx.Done():
		return nil, 0, context.Cause(ctx)
	}
	defer func() { <-m.busy }()
	since := time.Now()
	if err := m.encoder.Load(ctx); err != nil {
		return nil, 0, fmt.Errorf("cannot load the image encoder: %w", err)
	}
	if err := m.render(p); err != nil {
		return nil, 0, p.invalid(err)
	}
	waited, err := m.Pool.Run(func() (err error) {
		size := p.Layout.Tiles[tile]
		rows, err = m.encoder.Encode(ctx, m.Pool, m.rendered.Pixels(tile), size.Width, size.Height)
		return err
	})
	if err != nil || tile == len(p.Layout.Tiles)-1 {
		m.last, m.rendered = nil, nil
	}
	return rows, time.Since(since) - waited, err
}

// render keeps one picture at a time, since a large one takes all the memory for pixels.
func (m *Model) render(p *Picture) error {
	if m.last == p {
		return nil
	}
	m.last, m.rendered = nil, nil
	decoded, err := picture.Decode(p.file)
	if err != nil {
		return err
	}
	if m.rendered, err = p.Layout.Render(decoded); err == nil {
		m.last = p
	}
	return err
}
