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

// Warning says so if Options.MostRows gives a picture fewer rows than the model's own settings do. Otherwise it is empty.
func (m *Model) Warning(p *Picture) string {
	own, err := m.unlimited.Layout(p.Width, p.Height)
	if err != nil || own.Rows() <= p.Layout.Rows() {
		return ""
	}
	return fmt.Sprintf("%s was scaled down from %d to %d tokens, since the server's --image-max-tokens is %d",
		p.label, own.Rows(), p.Layout.Rows(), m.options.MostRows)
}

// CanHalve reports whether an Options.MostRows of half of a picture's rows would take about half of them.
func (m *Model) CanHalve(p *Picture) bool {
	rows := p.Layout.Rows()
	smaller, err := m.unlimited.WithAtMost(max(1, rows/2)).Layout(p.Width, p.Height)
	return err == nil && smaller.Rows() <= rows*3/5
}

// tileBytes is what it takes to encode a tile of a rendered picture, on the Go heap and off it.
func (m *Model) tileBytes(p *Picture) (heapBytes, mappedBytes int64) {
	tile := p.Layout.Tiles[0] // all have one size
	return p.Layout.PixelsBytes() + m.rowBytes(tile.Rows), m.encoder.ScratchBytes(tile.Width * tile.Height)
}

func (p *Picture) renderBytes() int64 { return p.DecodeBytes + p.Layout.RenderBytes() }

// workBytes is the memory of a picture's largest step.
func (m *Model) workBytes(p *Picture) int64 {
	heapBytes, mappedBytes := m.tileBytes(p)
	return max(p.renderBytes(), p.Layout.RenderedBytes()+heapBytes+mappedBytes)
}

// CheckRoom refuses a picture that this process cannot encode.
func (m *Model) CheckRoom(p *Picture) error {
	tile := p.Layout.Tiles[0]
	if err := m.encoder.Check(tile.Width, tile.Height); err != nil {
		return p.invalid(err)
	}
	if neededBytes := m.workBytes(p); neededBytes > m.room.limitBytes {
		return p.invalid(fmt.Errorf("%w: its %d by %d pixels take %s, and this worker has %s for that; scale it down, or raise --memory",
			picture.ErrTooLarge, p.Width, p.Height, memory.FormatSize(neededBytes), memory.FormatSize(m.room.limitBytes)))
	}
	return nil
}

// Rows encodes one tile of a picture that has passed CheckRoom. busy is the time that it took without its waits for other work.
// The caller must Forget the picture after its last call.
func (m *Model) Rows(ctx context.Context, p *Picture, tile int) (rows []float32, busy time.Duration, err error) {
	release, err := m.Hold(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer release()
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
	rendered, err := m.render(p)
	if err != nil {
		return nil, 0, err
	}
	heapBytes, mappedBytes := m.tileBytes(p)
	m.room.take(p, heapBytes, mappedBytes)
	waited, err := m.Pool.Run(func() (err error) {
		size := p.Layout.Tiles[tile]
		rows, err = m.encoder.Encode(ctx, m.Pool, rendered.Pixels(tile), size.Width, size.Height)
		return err
	})
	if err != nil || tile == len(p.Layout.Tiles)-1 {
		m.room.drop(p)
	}
	return rows, time.Since(since) - waited, err
}

// Forget drops what is kept for the further tiles of pictures.
func (m *Model) Forget(pictures []*Picture) { m.room.drop(pictures...) }

func (m *Model) render(p *Picture) (*picture.Rendered, error) {
	if rendered := m.room.find(p); rendered != nil {
		return rendered, nil
	}
	if err := m.encoder.FreeScratch(); err != nil {
		return nil, err
	}
	m.room.take(p, p.renderBytes(), 0)
	decoded, err := picture.Decode(p.file)
	if err != nil {
		return nil, p.invalid(err)
	}
	rendered, err := p.Layout.Render(decoded)
	if err != nil {
		return nil, p.invalid(err)
	}
	m.room.keep(p, rendered)
	return rendered, nil
}
