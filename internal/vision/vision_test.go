package vision

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"image"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// nobody borrows the memory.
type nobody struct{}

func (nobody) Recall(context.Context) error { return nil }
func (nobody) Lend()                        {}

func open(t *testing.T, path string, totalBytes int64, options Options) *Model {
	file, err := gguf.Open(path)
	check(t, err)
	defer file.Close()
	m, err := Open(file, totalBytes, options)
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	m.Borrower = nobody{}
	m.Pool, err = encoder.NewPool("", 1, cpu.Turns{})
	check(t, err)
	return m
}

func judge(t *testing.T, m *Model, files ...[]byte) []*Picture {
	var message client.Message
	for _, file := range files {
		message.Images = append(message.Images, client.Image{Data: file})
	}
	pictures, err := m.Pictures(&client.Job{Messages: []client.Message{message}})
	check(t, err)
	return pictures
}

func TestJobsThatTakeTurnsDecodeTheirPicturesOnce(t *testing.T) {
	m := open(t, testmodel.Seeing(t, "llama3"), 1<<30, Options{})
	files := [][]byte{testmodel.PNG(t, 60, 50, 1), testmodel.PNG(t, 60, 50, 2), testmodel.PNG(t, 60, 50, 3)}
	takeTurns := func(afterFirstTile func(*Picture)) (all []float32) {
		pictures := judge(t, m, files...)
		for tile := range len(pictures[0].Layout.Tiles) - 1 { // the last is in the prefix cache, say
			for _, p := range pictures {
				rows, _, err := m.Rows(t.Context(), p, tile)
				check(t, err)
				all = append(all, rows...)
				afterFirstTile(p)
			}
		}
		m.Forget(pictures)
		if len(m.room.kept) > 0 {
			t.Errorf("%d pictures are left", len(m.room.kept))
		}
		return all
	}
	want := takeTurns(func(p *Picture) { p.file = nil })

	m.room.limitBytes = m.workBytes(judge(t, m, files[0])[0])
	got := takeTurns(func(*Picture) {
		if len(m.room.kept) != 1 {
			t.Errorf("room for one picture keeps %d", len(m.room.kept))
		}
	})
	if !slices.Equal(got, want) {
		t.Error("pictures that are decoded again have other rows")
	}
}

// wideQwen returns an encoder with the widths of Qwen3.6's, and its limits on pictures. Its weights are a hole in the file.
func wideQwen(t *testing.T, totalBytes int64) *Model {
	tiny, err := gguf.Open(testmodel.EncoderFile(t, "mmproj-qwen3_5"))
	check(t, err)
	defer tiny.Close()
	header, sizeBytes := gguf.Header{Metadata: tiny.Metadata, Tensors: tiny.Tensors}, int64(1<<20)
	for key, value := range map[string]uint32{
		"patch_size": 16, "embedding_length": 1152, "feed_forward_length": 4304, "attention.head_count": 16, "projection_dim": 2048,
	} {
		header.Metadata["clip.vision."+key] = value
	}
	wider := map[int]int{4: 16, 24: 4304, 32: 2048, 48: 1152, 3 * 48: 3 * 1152, 4 * 48: 4 * 1152}
	for i := range header.Tensors {
		tensor := &header.Tensors[i]
		for axis, size := range tensor.Shape {
			tensor.Shape[axis] = cmp.Or(wider[size], size)
		}
		tensor.Bytes = int64(tensor.Type.RowBytes(tensor.Values()))
		sizeBytes += tensor.Bytes
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "mmproj.gguf"))
	check(t, err)
	_, err = gguf.NewWriter(file, &header)
	check(t, errors.Join(err, file.Truncate(sizeBytes), file.Close()))
	m := &Model{options: Options{MostRows: DefaultMostRows}}
	m.file, err = gguf.Open(file.Name())
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	check(t, m.describe(totalBytes))
	return m
}

func TestOrdinaryPicturesFitInOrdinaryMemory(t *testing.T) {
	var photo, screenshot bytes.Buffer
	check(t, jpeg.Encode(&photo, image.NewYCbCr(image.Rect(0, 0, 4032, 3024), image.YCbCrSubsampleRatio420), nil))
	check(t, png.Encode(&screenshot, image.NewGray(image.Rect(0, 0, 3840, 2160))))
	m := wideQwen(t, 3<<30)
	for _, p := range judge(t, m, photo.Bytes(), screenshot.Bytes(), testmodel.PNG(t, 1920, 1080, 1)) {
		check(t, m.CheckRoom(p))
		warning, isLarge := m.Warning(p), p.Width > 1920
		if p.Layout.Rows() > DefaultMostRows || strings.Contains(warning, "--image-max-tokens is 4096") != isLarge {
			t.Errorf("%d by %d pixels have %d rows, and the warning %q", p.Width, p.Height, p.Layout.Rows(), warning)
		}
		if m.rowBytes(2*p.Layout.Rows()) > m.RowBytes {
			t.Errorf("two pictures of %d rows do not fit in %d bytes", p.Layout.Rows(), m.RowBytes)
		}
	}
}

func TestALimitThatChangesPicturesChangesTheFingerprint(t *testing.T) {
	path := testmodel.Seeing(t, "gemma4_moe")
	with := func(rows int) string { return open(t, path, 1<<30, Options{MostRows: rows}).Fingerprint }
	if with(0) != with(100) || with(0) == with(9) || with(9) == with(10) {
		t.Errorf("the fingerprints are %q", []string{with(0), with(100), with(9), with(10)})
	}
}
